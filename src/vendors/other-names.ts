/** What people call each built-in kind, or a model of it. */
const OTHER_NAMES = {
  tpu: /^(tpus|google|xla|trillium|ironwood|(tpu-?)?(v\d[a-z]*|7x)(-\d+)?)$/,
  ve: /^(nec|(sx-?)?aurora|veda|vector(.?engine)?|ve\d+[a-z]*)$/,
  mblt: /^(npus?|mobilint|aries|regulus|mla\d+)$/,
  cuda: /^(gpus?|nvidia|nv|[abhlt]\d+s?|v100|rtx.*)$/,
  cpu: /^(cpus|cores?)$/,
};

/** The built-in kind that somebody who has typed this probably means. */
export function kindMeantBy(typed: string): string | undefined {
  const name = typed.trim().toLowerCase();
  return Object.entries(OTHER_NAMES).find(([, names]) => names.test(name))?.[0];
}
