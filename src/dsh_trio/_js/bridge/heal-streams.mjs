// How the heal hook and the guard get between a response's body and the runtime's adapter.

export const MAX_FEED_BYTES = 1 << 20
/** On a response: a number that grows while a heal hook reads payload, which it may hold back. */
export const PROGRESS = Symbol.for('dsh-trio.progress')
/** The reason to cancel a body with when its gateway has gone silent and left it open. */
export const STALLED = Symbol.for('dsh-trio.stalled')

/** The runtime's chunks, with each step run where a fetch wrapper can find `call` in `calls`. */
export function scoped(calls, call, next) {
  const iterator = calls.run(call, next)[Symbol.asyncIterator]()
  const steps = {
    next: () => calls.run(call, () => iterator.next()),
    return: async (value) => (await iterator.return?.(value)) ?? { done: true, value },
  }
  return { [Symbol.asyncIterator]: () => steps }
}

/**
 * Serve `response.body` from `open(source)`, which has `read()` and `cancel(reason)`.
 *
 * The runtime keeps its own Response. Only reading `body` as a stream goes through us, so an
 * upload's or a token exchange's reply, read with `json()` or `text()`, is never seen.
 */
export function intercept(response, open) {
  if (!response.ok || !response.body) return response
  const source = response.body
  let body
  let cancelled = false
  const stream = new ReadableStream(
    {
      pull: async (controller) => {
        body ??= open(source)
        const chunk = await body.read()
        if (cancelled) return
        if (chunk) controller.enqueue(chunk)
        else controller.close()
      },
      cancel: (reason) => {
        cancelled = true
        return (body ?? source).cancel(reason)
      },
    },
    { highWaterMark: 0 },
  )
  return Object.defineProperty(response, 'body', { value: stream, configurable: true })
}

/** Reads a body as fast as it comes: a reset discards whatever is still unread in it. */
export class Inbox {
  bytes = new Bytes()
  /** 'eof' or 'reset' once the gateway has ended the body, or 'stall' if it never did. */
  how = null
  failed = false
  error
  #stopped = false
  #passedDeadline = null
  #reader
  #signal
  #wake = () => {}

  /** `observe` sees each chunk as it arrives. `ended` settles when no more will. */
  constructor(source, signal, observe) {
    this.#reader = source.getReader()
    this.#signal = signal
    this.ended = this.#pump(observe)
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

  /** End the current `wait`. */
  interrupt() {
    this.#wake()
  }

  cancel(reason) {
    if (reason === STALLED) this.how ??= 'stall'
    this.#stopped = true
    this.#wake()
    return this.#reader.cancel(reason).catch(() => {})
  }

  async #pump(observe) {
    try {
      for (let step = await this.#reader.read(); !step.done; step = await this.#reader.read()) {
        if (!step.value.length) continue
        observe?.(step.value)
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
export class Bytes {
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
export function after(ms, callback) {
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
