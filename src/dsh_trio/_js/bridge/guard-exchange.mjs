// The guard's hold on one HTTP exchange: the request goes out well formed, and Python sees the body.

import { createHash, randomUUID } from 'node:crypto'
import { Bytes, Inbox, intercept, MAX_FEED_BYTES, STALLED } from './heal-streams.mjs'

const LONG_TEXT = 64 << 10

/** One request and its response. It outlives the adapter's interest in them. */
export class Exchange {
  response
  #peer
  #id = randomUUID()
  #init
  #connection
  #inbox
  #unshown = new Bytes()
  #offset = 0
  #seen = null
  #isKept = false
  #left = null

  constructor(peer) {
    this.#peer = peer
  }

  /** Settles when the body has no more bytes. */
  get ended() {
    return this.#inbox?.ended
  }

  async fetch(inner, input, init, callSignal) {
    this.#connection = new AbortController()
    const signal = init?.signal ?? input?.signal
    const leave = () => {
      this.#left = { reason: signal.reason }
      if (!this.#inbox || callSignal?.aborted) this.#connection.abort(signal.reason)
      this.#inbox?.interrupt()
    }
    if (signal?.aborted) leave()
    signal?.addEventListener('abort', leave, { once: true })
    const signals = [this.#connection.signal, ...(callSignal ? [callSignal] : [])]
    this.#init = { ...init, signal: AbortSignal.any(signals) }
    if (typeof init?.body === 'string') this.#init.body = wellFormed(init.body)
    this.response = await inner(input, this.#init)
    return intercept(this.response, (source) => {
      this.#inbox = new Inbox(source, callSignal, (chunk) => this.#unshown.push(chunk))
      return { read: () => this.#read(), cancel: () => {} }
    })
  }

  async #read() {
    const inbox = this.#inbox
    if (!this.#left && (await inbox.wait())) return inbox.bytes.shift()
    if (this.#left) throw this.#left.reason
    if (inbox.failed) throw inbox.error
  }

  /** Python's latest word on the body. */
  async show(keep = 0) {
    const answers = []
    while (this.#unshown.size > keep) {
      this.#isKept = true
      answers.push(this.#peer.request('trio/heal/watch', this.#nextBytes()))
    }
    if (answers.length) this.#seen = (await Promise.all(answers)).at(-1)
    return this.#seen
  }

  async judge(reply, signal) {
    if (this.#unshown.size > MAX_FEED_BYTES) await this.show(MAX_FEED_BYTES)
    const isKnown = reply.text.length > LONG_TEXT && (await this.#isTextOfBody(reply.text, signal))
    const params = { ...this.#nextBytes(), reply: isKnown ? { ...reply, text: '' } : reply }
    const verdict = await this.#peer.request('trio/heal/judge', params, signal)
    this.#isKept = false
    return verdict
  }

  /** If Python has read this very text in the body, it keeps it for the verdict. */
  async #isTextOfBody(text, signal) {
    this.#isKept = true
    const textHash = createHash('sha256').update(text).digest('hex')
    const params = { ...this.#nextBytes(), textHash }
    return (await this.#peer.request('trio/heal/watch', params, signal))?.hasText
  }

  /** Whether the request's limit on output was this many tokens. */
  allowedExactly(tokens) {
    const body = this.#init?.body
    if (!tokens || typeof body !== 'string' || !body.includes(`_tokens":${tokens}`)) return false
    const request = JSON.parse(body)
    return (
      tokens === (request.max_output_tokens ?? request.max_completion_tokens ?? request.max_tokens)
    )
  }

  endBody() {
    this.#inbox?.cancel(STALLED)
  }

  abort() {
    this.#connection?.abort()
  }

  close() {
    if (this.#inbox && !this.#inbox.how) this.abort()
    if (!this.#isKept) return
    this.#isKept = false
    try {
      this.#peer.notify('trio/heal/close', { stream: this.#id })
    } catch {
      // A peer that is gone needs no news.
    }
  }

  #nextBytes() {
    const data = this.#unshown.take(MAX_FEED_BYTES)
    const offset = this.#offset
    this.#offset += data.length
    return { stream: this.#id, offset, data: data.toString('base64') }
  }
}

/** A JSON body with U+FFFD for each half of a surrogate pair, which strict servers refuse. */
function wellFormed(json) {
  if (!json.includes('\\ud')) return json
  const escapes = /\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)/g
  return json.replace(escapes, (whole, half) => (half ? '\\ufffd' : whole))
}
