// Shows the bodies of model responses to a HealService in Python, and does as it answers.
// No rule matching and no SSE parsing happen here. The methods are in spec/heal.md.

import { AsyncLocalStorage } from 'node:async_hooks'
import { randomUUID } from 'node:crypto'

const PATIENCE_MS = 5000
const PATIENCE_AFTER_SILENCE_MS = 250
const MAX_FEED_BYTES = 1 << 20
const MAX_OBSERVED_BYTES = 32 << 20
// Marks a response as healed, for every copy of this file in the process.
const HEALED = Symbol.for('dsh-trio.healed')

/** Install the hook until `ctx` is disposed. `peer` has `request` and `notify`. */
export function installHeal(ctx, peer) {
  const link = new Link(peer)
  const calls = new AsyncLocalStorage()

  ctx.effect(() => {
    const inner = globalThis.fetch
    const hooked = function fetch(...args) {
      const call = calls.getStore()
      const pending = inner.apply(this, args)
      return call ? pending.then((response) => call.attach(response)) : pending
    }
    globalThis.fetch = hooked
    return () => {
      // Under a later wrapper ours must stay, but no new call reaches it.
      if (globalThis.fetch === hooked) globalThis.fetch = inner
    }
  })

  ctx.on(
    'llm/stream',
    (options, next) => {
      const call = new Call(link, options)
      return scoped(calls, call, calls.run(call, next))
    },
    { global: true },
  )
}

/** Yield the runtime's chunks, running each step where the fetch wrapper can find `call`. */
async function* scoped(calls, call, chunks) {
  const iterator = chunks[Symbol.asyncIterator]()
  const steps = {
    next: () => calls.run(call, () => iterator.next()),
    return: async (value) => (await iterator.return?.(value)) ?? { done: true, value },
  }
  try {
    for await (const chunk of { [Symbol.asyncIterator]: () => steps }) {
      // Before the yield, so that the report is on the pipe ahead of the turn's end.
      if (chunk.type === 'finish') call.close(chunk.reason)
      yield chunk
    }
  } finally {
    call.close({ kind: 'aborted' })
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

  /**
   * The runtime keeps its own Response. Only reading `body` as a stream goes through us, so an
   * upload's or a token exchange's reply, read with `json()` or `text()`, is never seen.
   */
  attach(response) {
    if (this.closed || !response.ok || !response.body) return response
    const source = response.body
    let body
    const stream = new ReadableStream(
      {
        pull: async (controller) => {
          if (!body) {
            body = new Body(this, response, source)
            this.#bodies.push(body)
          }
          const { done, value } = await body.output.next()
          if (body.cancelled) return
          if (done) controller.close()
          else controller.enqueue(value)
        },
        cancel: (reason) => (body ?? source).cancel(reason),
      },
      { highWaterMark: 0 },
    )
    return Object.defineProperty(response, 'body', { value: stream, configurable: true })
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
  cancelled = false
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
    this.output = this.#relay()
  }

  cancel(reason) {
    this.cancelled = true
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

/** Reads a body as fast as it comes: a reset discards whatever is still unread in it. */
class Inbox {
  bytes = new Bytes()
  /** 'eof' or 'reset', once the gateway has ended the body. */
  how = null
  failed = false
  error
  #stopped = false
  #passedDeadline = null
  #reader
  #signal
  #wake = () => {}

  constructor(source, signal) {
    this.#reader = source.getReader()
    this.#signal = signal
    this.#pump()
  }

  /** Whether the runtime's side gave up on the body. */
  get abandoned() {
    return this.#stopped || Boolean(this.#signal?.aborted)
  }

  /** Resolve to true when there are bytes; to false at the body's end or at `deadline`. */
  async wait(deadline) {
    // Keep-alives that never pause must not put the deadline off. One last batch gets through.
    if (deadline === this.#passedDeadline && !this.how) return false
    if (!this.bytes.size && !this.how && !this.#stopped) {
      let stop
      await new Promise((resolve) => {
        this.#wake = resolve
        if (deadline !== undefined) stop = after(deadline - performance.now(), resolve)
      })
      stop?.()
    }
    if (performance.now() >= deadline) this.#passedDeadline = deadline
    return this.bytes.size > 0
  }

  cancel(reason) {
    this.#stopped = true
    this.#wake()
    return this.#reader.cancel(reason).catch(() => {})
  }

  async #pump() {
    try {
      for (let step = await this.#reader.read(); !step.done; step = await this.#reader.read()) {
        if (!step.value.length) continue
        this.bytes.push(step.value)
        this.#wake()
      }
      if (!this.#stopped) this.how = 'eof'
    } catch (error) {
      this.failed = true
      this.error = error
      // fetch reports a broken connection as a TypeError, and an abort as the signal's reason.
      if (error?.name === 'TypeError' && !this.abandoned) this.how = 'reset'
      else this.#stopped = true
    }
    this.#wake()
  }
}

/** A queue of bytes. */
class Bytes {
  size = 0
  #chunks = []
  #head = 0

  push(chunk) {
    this.#chunks.push(chunk)
    this.size += chunk.length
  }

  /** Remove the first chunk, or its first `limit` bytes. */
  shift(limit = Infinity) {
    let chunk = this.#chunks[this.#head]
    if (chunk.length > limit) {
      this.#chunks[this.#head] = chunk.subarray(limit)
      chunk = chunk.subarray(0, limit)
    } else if (++this.#head * 2 >= this.#chunks.length) {
      this.#chunks = this.#chunks.slice(this.#head)
      this.#head = 0
    }
    this.size -= chunk.length
    return chunk
  }

  /** Remove up to `limit` bytes as one Buffer. */
  take(limit) {
    const parts = []
    for (let left = Math.min(limit, this.size); left > 0; left -= parts.at(-1).length) {
      parts.push(this.shift(left))
    }
    return Buffer.concat(parts)
  }
}

/** Like setTimeout, but input that came while the process was busy is read first. */
function after(ms, callback) {
  let immediate
  const timer = setTimeout(
    () => {
      immediate = setImmediate(callback)
    },
    Math.max(ms, 0),
  )
  return () => {
    clearTimeout(timer)
    clearImmediate(immediate)
  }
}
