import { product, range } from "../../../src/common/collections.js";
import type { DType } from "../../../src/index.js";
import { Calls, call } from "./calls.js";
import type { Literal, Program } from "./program.js";

const EQUATIONS = `ij,jk->ik ij,jk ij->ji ij->i ii->i ii i,i i,j->ij bij,bjk->bik ...ij,...jk->...ik bhqd,bhkd->bhqk
  ij,jk,kl->il ...i->... i...,i ij,ij->ij Ba,aC iij,j->i ij,kl->ik ij->k ij->ii i1->i`.split(/\s+/);

/** Seeded programs for the methods that index, sort and rearrange. */
export class IndexingPrograms extends Calls {
  /** A tensor, one of its dimensions as an argument and as an axis, and that one's length. */
  #subject(dtype: DType, values?: "wild") {
    const shape = this.shape();
    const dim = this.dim(shape.length);
    const axis = dim < 0 ? dim + Math.max(1, shape.length) : dim;
    return { x: this.literal(dtype, shape, values), shape, dim, axis, length: shape[axis] ?? 1 };
  }

  #inPlaceOrNot(method: string): string {
    return this.flag() ? method : `${method}_`;
  }

  *slices(dtype: DType): Iterable<Program> {
    const { x, shape, dim, axis, length } = this.#subject(dtype);
    const source = (count: number) => this.literal(dtype, shape.length > 0 ? this.about(shape.with(axis, count)) : []);
    const count = shape.length > 0 ? this.below(6) : 1;
    const any = this.indices([count], length);
    yield call("indexSelect", [x, dim, any]);
    yield call("indexSelect", [x, dim, this.of(this.mostly("int32", "float32"), this.pick([[], [1]]), () => 0)]);
    yield call(this.#inPlaceOrNot("indexAdd"), [x, dim, any, source(count)], {
      alpha: dtype === "bool" ? undefined : this.maybe(2),
    });
    // Which of two writes to one place lasts is not defined.
    const places = this.shuffled(length).slice(0, count);
    const distinct = this.indices([places.length], length, (at) => places[at] as number);
    yield call(this.#inPlaceOrNot("indexCopy"), [x, dim, distinct, source(places.length)]);
  }

  *elements(dtype: DType): Iterable<Program> {
    const { x, shape, dim, axis, length } = this.#subject(dtype);
    const corner = shape.map((size) => Math.min(size, this.between(1, 5)));
    const longer = this.about(corner.map((size, each) => (each === axis ? this.below(6) : size)));
    const source = (least: readonly number[]) =>
      this.literal(
        dtype,
        least.map((size) => size + this.below(2)),
      );
    yield call("gather", [x, dim, this.indices(longer, length)]);
    yield call(this.#inPlaceOrNot("scatterAdd"), [x, dim, this.indices(longer, length), source(longer)]);
    yield call(this.#inPlaceOrNot("scatter"), [x, dim, this.indices(longer, length), this.pick([1, 3, 2.5])]);
    const [order, inner] = [this.shuffled(length), product(corner.slice(axis + 1))];
    const placeOf = (at: number) =>
      ((order[Math.floor(at / inner) % (corner[axis] ?? 1)] as number) + (at % inner)) % length;
    yield call(this.#inPlaceOrNot("scatter"), [x, dim, this.indices(corner, length, placeOf), source(corner)]);
  }

  *orders(dtype: DType): Iterable<Program> {
    const { x, shape, dim, length } = this.#subject(dtype, "wild");
    yield call("sort", [x], { dim, descending: this.flag(), stable: true });
    yield call("argsort", [x], { dim: this.maybe(dim), descending: this.flag(), stable: true });
    // PyTorch's topk puts equal elements in any order.
    const order = this.shuffled(product(shape));
    if (dtype === "bool" || order.length > 127) return;
    yield call("topk", [
      this.of(dtype, shape, (at) => order[at]),
      this.mostly(this.below(length + 1), length + 1),
      dim,
      this.flag(),
    ]);
  }

  *parts(dtype: DType): Iterable<Program> {
    const { x, dim, length } = this.#subject(dtype);
    const first = this.below(length + 1);
    yield call("split", [x, this.below(5), dim]);
    yield call("split", [x, this.about([first, 0, length - first])], { dim });
    yield call("chunk", [x, this.below(6), dim]);
    yield call("unbind", [x], { dim: this.maybe(dim) });
  }

  *patterns(dtype: DType): Iterable<Program> {
    const { x, shape, dim, length } = this.#subject(dtype, "wild");
    const matrices = this.literal(dtype, this.sizes(this.mostly(this.between(2, 4), 1), 0, 5), "wild");
    yield call(this.pick(["tril", "triu"]), [matrices], { diagonal: this.maybe(this.between(-4, 4)) });
    yield call("flip", [x, range(this.below(3)).map(() => this.dim(shape.length))]);
    yield call("repeat", [x, this.sizes(this.mostly(shape.length + this.below(2), 1), this.mostly(1, 0), 2)]);
    yield call("repeatInterleave", [x, this.below(4)], { dim: this.maybe(dim) });
    const repeats = range(length).map(() => this.below(4));
    const outputSize = repeats.reduce((a, b) => a + b, 0);
    yield call("repeatInterleave", [x, this.of("int64", [length], (at) => repeats[at]), dim], { outputSize });
  }

  *sums(dtype: DType): Iterable<Program> {
    const { x, dim } = this.#subject(dtype, dtype.includes("float") ? "wild" : undefined);
    yield call("logsumexp", [x, [dim], this.flag()]);
    if (!dtype.includes("float") && dtype !== "int64") return;
    for (const equation of range(4).map(() => this.pick(EQUATIONS)))
      yield call("einsum", [equation, ...this.#operandsOf(equation, dtype)], {}, 4);
  }

  #operandsOf(equation: string, dtype: DType): Literal[] {
    const lengths = this.sizes(128, 2, 4);
    const spread = this.sizes(this.below(3));
    const shapeOf = (term: string) =>
      [...term.replace("...", ".")].flatMap((letter) =>
        letter === "." ? this.narrower(spread) : (lengths[letter.charCodeAt(0)] as number),
      );
    return (equation.split("->")[0] as string).split(",").map((term) => this.literal(dtype, this.about(shapeOf(term))));
  }

  *all(dtype: DType): Iterable<Program> {
    for (const group of [this.slices, this.elements, this.orders, this.parts, this.patterns, this.sums])
      yield* group.call(this, dtype);
  }
}
