import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";

const docs = readdirSync("docs", { recursive: true, encoding: "utf8" }).filter((name) => name.endsWith(".md"));
const pages = ["README.md", "CHANGELOG.md", ...docs.map((name) => join("docs", name))];

const proseOf = (page: string) => readFileSync(page, "utf8").replace(/^```[\s\S]*?^```$/gm, "");

/** As GitHub makes them. */
const anchorsOf = (page: string) =>
  [...proseOf(page).matchAll(/^#+ (.*)$/gm)].map(([, heading = ""]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

const links = pages.flatMap((page) =>
  [...proseOf(page).matchAll(/\]\((?!https:)([^)#]*)(?:#([^)]*))?\)/g)].map(([, path, anchor]) => ({
    page,
    target: path ? join(dirname(page), path) : page,
    anchor,
  })),
);

test("every link leads to a file and a heading", () => {
  const broken = links.filter(
    ({ target, anchor }) => !existsSync(target) || (anchor && !anchorsOf(target).includes(anchor)),
  );
  expect(links.length).toBeGreaterThan(100);
  expect(broken).toEqual([]);
});

test("the README links to every page", () => {
  const reached = links.filter(({ page }) => page === "README.md").map(({ target }) => target);
  expect(pages.filter((page) => page !== "README.md" && !reached.includes(page))).toEqual([]);
});

test("a link that is named after code leads to a file that has that name", () => {
  const named = [...proseOf("docs/architecture.md").matchAll(/\[`([\w.#]+)`\]\(\.\.\/([^)]+\.ts)\)/g)];
  const stale = named.filter(([, name = "", file = ""]) => {
    const isThere = (word: string) => new RegExp(`(?<!\\w)${word}\\b`).test(readFileSync(file, "utf8"));
    return !file.endsWith(name) && !name.split(".").every(isThere);
  });
  expect(named.length).toBeGreaterThan(10);
  expect(stale.map(([link]) => link)).toEqual([]);
});
