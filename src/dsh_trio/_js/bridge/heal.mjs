// Shows the bodies of model responses to a HealService in Python, and does as it answers.
// No rule matching and no SSE parsing happen here. The methods are in spec/heal.md.

import { AsyncLocalStorage } from 'node:async_hooks'
import { randomUUID } from 'node:crypto'
import {
  after,
  Bytes,
  Inbox,
  intercept,
  MAX_FEED_BYTES,
  PROGRESS,
  scoped,
} from './heal-streams.mjs'

const PATIENCE_MS = 5000
const PATIENCE_AFTER_SILENCE_MS = 250
const MAX_OBSERVED_BYTES = 32 << 20
// Marks a response as healed, for every copy of this file in the process.
const HEALED = Symbol.for('dsh-trio.healed')

/** Install the hook until `ctx` is disposed. `peer` has `request` and `notify`. */
export function installHeal(ctx, peer) {
  const link = new Link(peer)
  const calls = new AsyncLocalStorage()
  let openCalls = 0

  ctx.effect(() => {
    const inner = globalThis.fetch
    const hooked = function fetch(...args) {
      const call = calls.getStore()
      const pending = inner.apply(this, args)
      return call ? pending.then((response) => call.attach(response)) : pending
    }
    globalThis.fetch = hooked
    return () => {
      // Ours must stay under a later wrapper, and for a call that has yet to fetch. No new call
      // reaches it.
      if (globalThis.fetch === hooked && !openCalls) globalThis.fetch = inner
    }
  })

  ctx.on(
    'llm/stream',
    (options, next) => {
      const call = new Call(link, options)
      openCalls++
      return reported(call, scoped(calls, call, next), () => openCalls--)
    },
    { global: true },
  )
}

async function* reported(call, chunks, onEnd) {
  try {
    for await (const chunk of chunks) {
      // Before the yield, so that the report is on the pipe ahead of the turn's end.
      if (chunk.type === 'finish') call.close(chunk.reason)
      yield chunk
    }
  } finally {
    call.close({ kind: 'aborted' })
    onEnd()
  }
}

/** A peer that cannot throw or hang. */
class Link {
  #peer
  #patience = PATIENCE_MS

  constructor(peer) {
    this.#peer = peer
  }

  /** The peer's answer, or undefined if it fails or takes too long. */
  ask(method, params) {
    return new Promise((resolve) => {
      const abandon = new AbortController()
      const stop = after(this.#patience, () => {
        this.#patience = PATIENCE_AFTER_SILENCE_MS
        resolve()
        abandon.abort()
      })
      const request = async () => {
        const answer = await this.#peer.request(`trio/heal/${method}`, params, abandon.signal)
        this.#patience = PATIENCE_MS
        return answer
      }
      request()
        .then(resolve, () => resolve())
        .finally(stop)
    })
  }

  async tell(method, params) {
    try {
      await this.#peer.notify(`trio/heal/${method}`, params)
    } catch {
      // A peer that is gone needs no news.
    }
  }
}

/** One model call. It may fetch several times, to upload files for example. */
class Call {
  closed = false
  #bodies = []

  constructor(link, { provider, model, sessionId, signal }) {
    this.link = link
    this.signal = signal
    this.route = { provider, model, sessionId: sessionId == null ? null : String(sessionId) }
    this.trust = link.ask('match', { provider, model }).then((answer) => answer?.trust)
  }

  attach(response) {
    if (this.closed) return response
    return intercept(response, (source) => {
      this.#bodies.push(new Body(this, response, source))
      return this.#bodies.at(-1)
    })
  }

  close(reason) {
    if (this.closed) return
    this.closed = true
    const last = this.#bodies.at(-1)
    for (const body of this.#bodies.splice(0)) body.close(body === last ? reason : {})
  }
}

/** One response body on its way to the runtime's adapter. */
class Body {
  #output
  #id = randomUUID()
  #call
  #response
  #inbox
  #opened = false
  #applied = false
  #lost = null
  #observed = null

  constructor(call, response, source) {
    this.#call = call
    this.#response = response
    this.#inbox = new Inbox(source, call.signal)
    this.#output = this.#relay()
  }

  async read() {
    return (await this.#output.next()).value
  }

  cancel(reason) {
    return this.#inbox.cancel(reason)
  }

  /** Tell Python how the call ended. A failed call that had no rule is first replayed to it. */
  close({ kind, failure }) {
    const failed = kind === 'error'
    if (failed && this.#observed) {
      this.#open(null)
      while (this.#observed.size) {
        this.#tell('feed', { data: this.#observed.take(MAX_FEED_BYTES).toString('base64') })
      }
      if (this.#inbox.how) this.#tell('end', { how: this.#inbox.how })
    }
    this.#observed = null
    if (!this.#opened) return
    this.#tell('close', {
      applied: this.#applied && kind !== 'aborted',
      failure: failed ? { code: failure?.code, message: failure?.message } : null,
      lost: this.#lost,
    })
  }

  async *#relay() {
    const inbox = this.#inbox
    const trust = await this.#call.trust
    if (trust && !this.#call.closed) {
      this.#open(trust)
      if (yield* this.#heal()) return
    } else {
      this.#observed = new Bytes()
      if (trust === undefined) this.#lost = 'peer'
    }
    while (await inbox.wait()) {
      const chunk = inbox.bytes.shift()
      this.#observe(chunk)
      yield chunk
    }
    if (inbox.failed) throw inbox.error
  }

  #observe(chunk) {
    if (!this.#observed || this.#lost) return
    this.#observed.push(chunk)
    if (this.#observed.size > MAX_OBSERVED_BYTES) {
      this.#observed = new Bytes()
      this.#lost = 'size'
    }
  }

  /** Yield what Python releases. Return true if it healed; if not, all held bytes are yielded. */
  async *#heal() {
    const inbox = this.#inbox
    const held = new Bytes()
    let stall = null
    while (await inbox.wait(stall?.deadline)) {
      const data = inbox.bytes.take(MAX_FEED_BYTES)
      held.push(data)
      const answer = await this.#ask('feed', { data: data.toString('base64') })
      if (!(Number.isInteger(answer?.forward) && answer.forward <= held.size)) {
        this.#lost = 'peer'
        break
      }
      this.#response[PROGRESS] = answer.progress
      if (answer.stall?.mark !== stall?.mark) {
        stall = answer.stall && { ...answer.stall, deadline: performance.now() + answer.stall.ms }
      }
      if (answer.forward > 0) yield held.take(answer.forward)
    }
    if (!this.#lost && !inbox.abandoned && !this.#response[HEALED]) {
      const answer = await this.#ask('end', { how: inbox.how ?? 'stall' })
      if (!answer) this.#lost = 'peer'
      if (typeof answer?.tail === 'string' && !inbox.abandoned && !this.#response[HEALED]) {
        this.#applied = this.#response[HEALED] = true
        inbox.cancel()
        if (answer.tail) yield Buffer.from(answer.tail, 'base64')
        return true
      }
    }
    if (held.size) yield held.take(held.size)
    return false
  }

  #open(trust) {
    this.#opened = true
    this.#tell('open', { ...this.#call.route, trust })
  }

  #ask(method, params) {
    return this.#call.link.ask(method, { stream: this.#id, ...params })
  }

  #tell(method, params) {
    this.#call.link.tell(method, { stream: this.#id, ...params })
  }
}
