/** What the build calls its copy of `libonnxruntime.so.1`. The two names must be of one length. */
export const ORT_SONAME = "libchipmux-ort.so.1";

/** Relative to the package. */
export function ortLibraryPath(arch: string): string {
  return `dist/onnxruntime/${arch}/${ORT_SONAME}`;
}
