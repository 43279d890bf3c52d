// Reads the profile that html.cpp put in the page.

/**
 * @typedef {{factor: number, unit: string, per: string}} Scale
 * @typedef {{facts: [string, string][], losses: string[]}} Recording
 * @typedef {{name: string, hue: number, saturation: number}} Origin
 * @typedef {{id: number, name: string, path: string, origin: Origin, gem: string, category: string,
 *   servesCaller: boolean}} Method
 * @typedef {{method: Method, line: number, source: string}} Frame
 * @typedef {{stack: Int32Array, labels: Int32Array, now: Float64Array, base: Float64Array}} Samples
 * @typedef {Awaited<ReturnType<typeof loadProfile>>} Profile
 *
 * @typedef {object} Embedded
 * @property {string} headline
 * @property {string[]} notes
 * @property {Recording} recording
 * @property {Scale} scale
 * @property {{recording: Recording, scale: Scale} | null} base
 * @property {Origin[]} origins
 * @property {[string, string, number, string, string, boolean][]} methods
 * @property {[number, number, string][]} frames
 * @property {[string, string][][]} labelSets
 * @property {string} numbers
 */

/**
 * @param {string} base64 gzipped varints
 * @returns {Promise<() => number>} gives the next number at each call
 */
async function numberReader(base64) {
  const text = atob(base64);
  const packed = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) packed[i] = text.charCodeAt(i);
  const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  let position = 0;
  return () => {
    // Shifts would stop at 32 bits.
    for (let number = 0, weight = 1; ; weight *= 128) {
      const byte = bytes[position++];
      number += (byte & 127) * weight;
      if (byte < 128) return number;
    }
  };
}

/**
 * Stacks come depth first, each as the number of returns since the one before, and its frame.
 * @param {() => number} next
 * @param {number} rootFrame
 */
function readStacks(next, rootFrame) {
  const size = next();
  const caller = new Int32Array(size);
  const frame = new Int32Array(size);
  frame[0] = rootFrame;
  for (let stack = 1; stack < size; stack++) {
    let above = stack - 1;
    for (let returns = next(); returns > 0; returns--) above = caller[above];
    caller[stack] = above;
    frame[stack] = next();
  }
  return { caller, frame };
}

/**
 * @param {() => number} next
 * @param {Embedded} embedded
 * @returns {Samples}
 */
function readSamples(next, { scale, base }) {
  const count = next();
  const samples = {
    stack: new Int32Array(count),
    labels: new Int32Array(count),
    now: new Float64Array(count),
    base: new Float64Array(count),
  };
  for (let i = 0, stack = 0; i < count; i++) {
    samples.stack[i] = stack += next();
    samples.labels[i] = next();
    samples.now[i] = next() * scale.factor;
    samples.base[i] = next() * (base?.scale.factor ?? 0);
  }
  return samples;
}

/** @param {string} json */
export async function loadProfile(json) {
  /** @type {Embedded} */
  const embedded = JSON.parse(json);
  const { origins } = embedded;
  /** @type {Method[]} */
  const methods = embedded.methods.map(([name, path, origin, gem, category, servesCaller], id) => {
    return { id, name, path, origin: origins[origin], gem, category, servesCaller };
  });
  /** @type {Frame[]} */
  const frames = embedded.frames.map(([method, line, source]) => ({ method: methods[method], line, source }));

  /** @type {(name: string, origin: Origin, gem?: string) => number} */
  const addFrame = (name, origin, gem = "") => {
    methods.push({ id: methods.length, name, path: "", origin, gem, category: "", servesCaller: false });
    return frames.push({ method: methods[methods.length - 1], line: 0, source: "" }) - 1;
  };
  const [application, gemOrigin] = origins;
  const other = origins[origins.length - 1];
  const gems = new Set(methods.map((method) => method.gem).filter(Boolean));
  const foldedFrames = new Map([...gems].map((gem) => [gem, addFrame(`(gem ${gem})`, gemOrigin, gem)]));
  const outsideFrame = addFrame("(outside the application)", other);

  const next = await numberReader(embedded.numbers);
  const stacks = readStacks(next, addFrame("all", other));
  return {
    ...embedded,
    methods,
    frames,
    /** The same as frames[i].method.id, for the loops over millions of stacks. */
    methodOf: Int32Array.from(frames, (frame) => frame.method.id),
    application,
    foldedFrames,
    outsideFrame,
    stacks,
    samples: readSamples(next, embedded),
    labelSets: embedded.labelSets.map((labels) => new Map(labels)),
  };
}
