// Reads and writes through the host. Documents are objects in relaxed Extended JSON.

import * as extendedJson from "eclusa:connector/extended-json@1.2.0";
import * as lookup from "eclusa:connector/lookup@1.2.0";

import { parse, parseLines, select, toLines } from "./lines.js";

/** @import * as mongodb from "eclusa:connector/mongodb@1.2.0" */
/** @import * as runtime from "eclusa:connector/runtime@1.2.0" */
/** @typedef {Record<string, any>} Document */

// How many payloads go to the host at once.
const BATCH = 1000;

/** @type {Document} The job of the present call, with its `collection`, its `variables` and more: see wit/types.wit. */
export const job = {};

/** @type {(documents: Document[]) => Uint8Array} */
const toBson = (documents) => extendedJson.toBson(toLines(documents));

/** @type {(documents: Uint8Array) => { value: any }[]} */
const fromBson = (documents) => parseLines(extendedJson.fromBson(documents, false));

/**
 * For each key, the documents that hold its values. The job's `host.lookup` must allow it.
 * @type {(collection: string, keys: Document[]) => Document[][]}
 */
export const lookUp = (collection, keys) =>
  lookup.find(collection, toBson(keys)).map((found) => fromBson(found).map(({ value }) => value));

/** Queues the writes of one message. `raw` is the `writer` of wit/imports.wit. */
export class Writer {
  #message;
  #count = 0;

  /**
   * @param {mongodb.Writer} raw
   * @param {number} message
   */
  constructor(raw, message) {
    this.raw = raw;
    this.#message = message;
  }

  /** @type {(document: Document) => void} */
  insert(document) {
    this.raw.insert(toBson([document]), [this.origin()]);
  }

  /**
   * Applies operators to the document with this key. An option is `upsert: true`.
   * @type {(key: Document, update: Document, options?: Document) => void}
   */
  update(key, update, options) {
    this.raw.update(statement(key, { update, ...options }), [this.origin()]);
  }

  /** @type {(key: Document, replacement: Document, options?: Document) => void} */
  replace(key, replacement, options) {
    this.raw.replace(statement(key, { replacement, ...options }), [this.origin()]);
  }

  /** @type {(key: Document, options?: Document) => void} */
  delete(key, options) {
    this.raw.delete(statement(key, options), [this.origin()]);
  }

  /**
   * Numbers the message's next write.
   * @type {() => mongodb.Origin}
   */
  origin() {
    return { message: this.#message, index: this.#count++ };
  }
}

/** @type {(key: Document, rest?: Document) => Uint8Array} */
function statement(key, rest) {
  const filter = Object.fromEntries(Object.entries(key).map(([path, value]) => [path, { $eq: value }]));
  return toBson([{ filter, ...rest }]);
}

/** A collector's run. `raw` and `reader` are the `run` and the `reader` of wit/imports.wit. */
export class Run {
  #format;
  /** @type {string[]} */
  #waiting = [];

  /**
   * @param {runtime.Run} raw
   * @param {mongodb.Reader} reader
   * @param {number} format That of the checkpoints that it commits.
   */
  constructor(raw, reader, format) {
    this.raw = raw;
    this.reader = reader;
    /** @type {Document} */
    this.parameters = parse(raw.parameters()).value;
    this.#format = format;
  }

  /**
   * Reads the job's collection.
   * @type {(query: { filter?: Document, projection?: Document, sort?: Document, limit?: number }) => Generator<Document>}
   */
  find(query) {
    return documents(this.reader.find(job.collection, toBson([query])));
  }

  /** @type {(pipeline: Document[]) => Generator<Document>} */
  aggregate(pipeline) {
    return documents(this.reader.aggregate(job.collection, toBson([{ pipeline }])));
  }

  /**
   * The state of the last commit, if there is one. `scope` names what it follows, such as a field.
   * @type {(scope: string) => any}
   */
  checkpoint(scope) {
    const stored = this.raw.checkpoint(scope);
    return stored && parse(new TextDecoder().decode(stored.state)).value;
  }

  /** @type {(payload: unknown) => void} */
  emit(payload) {
    if (this.#waiting.push(toLines([payload])) === BATCH) {
      this.flush();
    }
  }

  /**
   * Makes the payloads so far durable, together with this state.
   * @type {(state: unknown) => void}
   */
  commit(state) {
    this.flush();
    this.raw.commit({ format: this.#format, state: new TextEncoder().encode(toLines([state]).trimEnd()) }, undefined);
  }

  /** Says that documents are still waiting, so that the next run may start at once. */
  more() {
    this.raw.more();
  }

  flush() {
    if (this.#waiting.length > 0) {
      this.raw.emit(this.#waiting.splice(0).join(""), []);
    }
  }
}

/**
 * @param {mongodb.Cursor} cursor
 * @returns {Generator<Document>}
 */
function* documents(cursor) {
  try {
    for (let batch = cursor.next(); batch.length > 0; batch = cursor.next()) {
      for (const parsed of fromBson(batch)) {
        yield select(parsed);
      }
    }
  } finally {
    select({ value: null });
    // A call may have only a few cursors open.
    Reflect.get(cursor, Symbol.dispose ?? Symbol.for("dispose")).call(cursor);
  }
}
