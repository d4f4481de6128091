import fc from "fast-check";
import { expect, test } from "vitest";
import { parseMountInfo } from "../../src/common/mount-info.js";
import { admits, appliesTo, parseRequirement } from "../../src/common/requirement.js";
import { parseFstab } from "../../src/doctor/storage/fstab.js";
import { mountOf } from "../../src/doctor/storage/mounts.js";

const VALUES = { python_version: "3.11", sys_platform: "linux", extra: "" };

/** A marker, with its truth under `VALUES`. */
type Marker = [text: string, holds: boolean];
const { marker } = fc.letrec<{ marker: Marker }>((tie) => ({
  marker: fc.oneof(
    { maxDepth: 3 },
    fc.constantFrom<Marker>(
      ['python_version >= "3.9"', true],
      ["python_version<'3.9'", false],
      ['"3.12" > python_version', true],
      ['sys_platform not in "win32 darwin"', true],
      ['sys_platform != "linux"', false],
      ['extra == "and (or"', false],
    ),
    fc
      .tuple(tie("marker"), tie("marker"), tie("marker"))
      .map(([[a, x], [b, y], [c, z]]): Marker => [`(${a} or ${b} and ${c})`, x || (y && z)]),
  ),
}));

test("a requirement is read in every spelling, and its marker binds as Python's does", () => {
  const gap = fc.constantFrom("", " ");
  const range = fc.constantFrom("", ">=1.2,<2", "( >= 1.2, <2 )");
  fc.assert(
    fc.property(gap, fc.constantFrom("", "[a, b]"), range, marker, (space, extras, bounds, [text, holds]) => {
      const requirement = parseRequirement(["Torch_XLA", extras, bounds, ";", text].join(space));
      expect(requirement).toMatchObject({ name: "torch-xla", range: bounds && ">=1.2,<2" });
      expect(requirement && appliesTo(requirement, VALUES)).toBe(holds);
    }),
  );
});

test("no text makes these parsers throw", () => {
  fc.assert(
    fc.property(fc.oneof(fc.string({ unit: "binary" }), fc.stringMatching(/^[a-z\d"()<=;.* -]{0,30}$/)), (text) => {
      const parse = () => {
        appliesTo(parseRequirement(`a; ${text}`) ?? { name: "a", range: "" }, VALUES);
        return [
          admits(text, "1.0"),
          admits(">=1", text),
          parseRequirement(text),
          parseFstab(text),
          parseMountInfo(text),
        ];
      };
      expect(parse).not.toThrow();
    }),
  );
});

test("any folder's name survives the mount tables, and its files are found beneath it", () => {
  const escaped = (path: string) =>
    path.replace(/[ \t\n\\]/g, (blank) => `\\${blank.charCodeAt(0).toString(8).padStart(3, "0")}`);
  fc.assert(
    fc.property(fc.stringMatching(/^[a-z \t\n\\04-]{1,12}$/), (name) => {
      const path = `/mnt/${name}`;
      const mounts = parseMountInfo(
        `1 0 8:0 / / rw - ext4 /dev/sda rw\n2 1 0:5 / ${escaped(path)} rw shared:2 - nfs a:/b ro\n`,
      );
      expect(mountOf(mounts, `${path}/file`)).toMatchObject({ path, type: "nfs", isReadOnly: true });
      expect(mountOf(mounts, `${path}x`)?.path).toBe("/");
      expect(parseFstab(`\n a:/b\t${escaped(path)} nfs ro,nofail 0 0\r\n`)).toEqual([
        { source: "a:/b", path, options: ["ro", "nofail"] },
      ]);
    }),
  );
});
