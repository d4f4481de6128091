import { PbfReader, PbfWriter } from "pbf";
import { compile } from "pbf/compile";
import parse from "protocol-buffers-schema";

type Definition = ReturnType<typeof parse>["messages"][number];

/**
 * Protobuf messages, declared in that language. Only the fields that we use need be there, and only their numbers and
 * types must be the owner's. The text is compiled on first use.
 * @typeParam Messages Each message as plain data, by its name.
 */
export class Schema<Messages> {
  readonly #text: string;
  #parsed?: ReturnType<typeof parse>;
  #codecs?: ReturnType<typeof compile>;

  constructor(text: string) {
    this.#text = `syntax = "proto2"; ${text}`;
  }

  encode<Name extends keyof Messages & string>(name: Name, message: Messages[Name]): Uint8Array {
    const writer = new PbfWriter();
    this.#codec(`write${name}`)(message, writer);
    return writer.finish();
  }

  /** A field that is absent gets its default: 0, an empty list, or for a message undefined. */
  decode<Name extends keyof Messages & string>(name: Name, bytes: Uint8Array): Messages[Name] {
    return this.#codec(`read${name}`)(new PbfReader(bytes));
  }

  /** Undefined for a type that is no message, such as `string`. */
  definitionOf(type: string): Definition | undefined {
    return this.#parse().messages.find(({ name }) => name === type);
  }

  numberOf<Name extends keyof Messages & string>(name: Name, field: keyof Messages[Name]): number {
    return this.definitionOf(name)?.fields.find((each) => each.name === field)?.tag as number;
  }

  #parse() {
    this.#parsed ??= parse(this.#text);
    return this.#parsed;
  }

  #codec(name: string) {
    this.#codecs ??= compile(this.#parse() as Parameters<typeof compile>[0]);
    return this.#codecs[name];
  }
}
