// The runtime copies each event four times, and copies and compares all tool schemas at each step.
// Its own functions take any value. These take plain JSON, and leave all else to them.

import { forEach } from './amend.mjs'

const MAX_DEPTH = 64

export const PLAIN_VALUES = [
  forEach('util-values', { functions: { snapshotJsonValue: copying } }),
  forEach('llm system-prompt token-meter', { functions: { structuredClone: copying } }),
  ...savedWithoutCopies(),
  forEach('session', {
    functions: { sameSchema: (stock) => (a, b) => isSame(a, b) || stock(a, b) },
  }),
]

/** A session checks, copies and deeply freezes each event. Saving it would copy it twice more. */
function savedWithoutCopies() {
  const live = new WeakSet()
  const structuredClone = (stock) => (event) => {
    if (!Object.isFrozen(event)) return stock(event)
    live.add(event)
    return event
  }
  const materializeAppendBatch = (stock) => (events) =>
    events.every((event) => live.has(event)) ? [...events] : stock(events)
  return [
    forEach('session-persistence-jsonl', { functions: { structuredClone } }),
    forEach('session-persistence', { functions: { materializeAppendBatch } }),
  ]
}

function copying(stock) {
  return (value) => copyOf(value, 0) ?? stock(value)
}

/** Undefined unless JSON would keep all of `value`. */
function copyOf(value, depth) {
  if (typeof value === 'string' || typeof value === 'boolean' || value === null) return value
  if (typeof value === 'number') {
    return Number.isFinite(value) && !Object.is(value, -0) ? value : undefined
  }
  const keys = typeof value === 'object' && depth < MAX_DEPTH && plainKeys(value)
  if (!keys) return undefined
  const copy = Array.isArray(value) ? [] : {}
  for (const key of keys) {
    const item = copyOf(value[key], depth + 1)
    if (item === undefined || key === '__proto__') return undefined
    copy[key] = item
  }
  return copy
}

/** The keys of an object with no class or hidden property, or of a list with no gap or extra. */
function plainKeys(value) {
  const keys = Object.keys(value)
  const hidden = Reflect.ownKeys(value).length - keys.length
  const kind = Object.getPrototypeOf(value)
  if (!Array.isArray(value)) return kind === Object.prototype && !hidden && keys
  const isDense = keys.length === value.length && Number(keys.at(-1) ?? -1) === keys.length - 1
  return kind === Array.prototype && hidden === 1 && isDense && keys
}

function isSame(a, b) {
  if (a === b) return true
  const kind = a?.constructor
  if ((kind !== Object && kind !== Array) || b?.constructor !== kind) return false
  if (kind === Array && a.length !== b.length) return false
  const [keys, others] = [Object.keys(a), Object.keys(b)]
  return (
    keys.length === others.length &&
    keys.every((key, at) => key === others[at] && isSame(a[key], b[key]))
  )
}
