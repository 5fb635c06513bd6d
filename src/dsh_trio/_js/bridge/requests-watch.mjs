// What became of a model request on the wire. The runtime's adapters drop the cause of a failed
// connection, the address, and any error body that is not in their own format.

import { AsyncLocalStorage } from 'node:async_hooks'
import { scoped } from './heal-streams.mjs'

const MAX_BODY_BYTES = 16_384
const MAX_CAUSES = 8
const watches = new AsyncLocalStorage()
/** The providers that have ever sent a response. */
const answered = new Set()

/** The watch over the model request that the caller is part of, if any. */
export const currentWatch = () => watches.getStore()

export function watchFetch(ctx) {
  ctx.effect(() => {
    const inner = globalThis.fetch
    const hooked = function fetch(...args) {
      const pending = inner.apply(this, args)
      return currentWatch()?.see(args[0], pending) ?? pending
    }
    globalThis.fetch = hooked
    return () => {
      if (globalThis.fetch === hooked) globalThis.fetch = inner
    }
  })
}

export class Watch {
  #provider
  #last = {}

  constructor(provider, fit) {
    this.#provider = provider
    this.fit = fit
  }

  /** The chunks of `start()`, each produced where `currentWatch` finds this watch. */
  over(start) {
    return scoped(watches, this, start)
  }

  /** A request may fetch several times, to upload files for example. The last one counts. */
  async see(target, pending) {
    const seen = { target, chunks: [] }
    this.#last = seen
    try {
      const response = await pending
      answered.add(this.#provider)
      seen.status = response.status
      seen.retryAfter = waitIn(response.headers)
      if (!response.ok && response.body) keepStart(response.clone().body, seen.chunks)
      return response
    } catch (error) {
      seen.error = error
      throw error
    }
  }

  facts() {
    const { target, status, retryAfter, error, chunks = [] } = this.#last
    return {
      url: addressOf(target),
      status,
      retryAfter,
      body: Buffer.concat(chunks).toString('utf8', 0, MAX_BODY_BYTES),
      causes: causesOf(error),
      answered: answered.has(this.#provider),
    }
  }
}

/** `Retry-After` in whole seconds. It may have a fraction, or be a date by the server's clock. */
function waitIn(headers) {
  const asked = headers.get('retry-after')
  if (!asked) return undefined
  const now = Date.parse(headers.get('date')) || Date.now()
  const seconds = Number.isNaN(Number(asked)) ? (Date.parse(asked) - now) / 1000 : Number(asked)
  return seconds >= 1 ? String(Math.ceil(seconds)) : undefined
}

/** Nobody waits for this: by the time that the adapter has read the body, so have we. */
async function keepStart(body, chunks) {
  let size = 0
  try {
    for await (const chunk of body) {
      chunks.push(chunk)
      size += chunk.length
      if (size >= MAX_BODY_BYTES) break
    }
  } catch {
    // What came before the break is still worth quoting.
  }
}

/** Without the user, the password and the query, which may be secrets. */
function addressOf(target) {
  const text = String(target?.url ?? target)
  if (!URL.canParse(text)) return ''
  const { origin, pathname } = new URL(text)
  return origin + pathname
}

function causesOf(error) {
  const causes = []
  for (
    let link = error;
    link && causes.length < MAX_CAUSES;
    link = link.cause ?? link.errors?.[0]
  ) {
    causes.push({ code: String(link.code ?? ''), message: String(link.message ?? link) })
  }
  return causes
}
