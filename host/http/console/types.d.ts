// Types for the checker alone. `./x lint` makes "#api" from the OpenAPI document.

import type { components, paths } from "#api";
import type { Part } from "./dom.js";

export type Schemas = components["schemas"];
export type Problem = Schemas["Problem"];
export type Keys = Record<string, unknown>;

export type Method = "get" | "put" | "post" | "delete";
export type RouteOf<M extends Method> = {
  [P in keyof paths]: paths[P][M] extends { responses: unknown } ? P : never;
}[keyof paths];
export type Operation<M extends Method, P extends keyof paths> = paths[P][M];

type Json<T> = T extends { content: { "application/json": infer B } } ? B : undefined;
export type Answer<O> = O extends { responses: infer R }
  ? Json<R[Extract<keyof R, 200 | 201 | 202 | 204>]>
  : never;
export type Asking<O> = O extends { parameters: infer P; requestBody?: infer B }
  ? P & {
      body?: Json<NonNullable<B>> | Blob;
      /** Whether the answer holds users' own values, which must keep their spelling. */
      exact?: boolean;
    }
  : never;

export type Child = Part | string | number | false | null | undefined | Child[];
export type View = () => Child;
export type Route = { parts: string[]; query: URLSearchParams; signal: AbortSignal };
/** Loads what it needs, and gives the function that draws it from then on. */
export type Screen = (route: Route) => Promise<View>;

export type Section = "collectors" | "deliveries" | "webhooks";
export type JobPath = { application: string; job: string };
export type Job = JobPath & { section: Section; name: string; keys: Keys };

/** What a problem is about, as far as whoever shows it knows. */
export type Subject = Partial<JobPath> & {
  connection?: string;
  /** It is about a change that is not made yet, so there is nothing to fix. */
  isForeseen?: boolean;
};

export type Field = {
  /** As a problem names it within its item. */
  key: string;
  label: string;
  /** `code` is saved as its text and `json` as the value that it spells. `several` has boxes. */
  kind?: "text" | "password" | "number" | "flag" | "choice" | "several" | "code" | "json" | "time";
  /** Which part of the form shows it. */
  group?: string;
  /** Tells apart the fields of two plugins that share a key. */
  scope?: string;
  choices?: [unknown, string][];
  suggestions?: string[];
  /** The default. */
  preset?: unknown;
  help?: string;
  isFixed?: boolean;
  /** It also shows the problems of other keys that pass this. */
  covers?: (key: string) => boolean;
  /** For a value that is not simply under its key. */
  read?: (keys: Keys) => unknown;
  write?: (keys: Keys, value: unknown) => Keys;
};

/** The fields for the present choices, and the saved keys that those choices leave standing. */
export type Layout = { base?: Keys; fields: (Field | false)[] };
