// Holds back the end of each model reply until Python has judged it, and keeps time for the
// stall timeout. It shows Python the body and what the adapter made of it. See spec/heal.md.

import { AsyncLocalStorage } from 'node:async_hooks'
import { Exchange } from './guard-exchange.mjs'
import { PROGRESS, scoped } from './heal-streams.mjs'

const WATCH_INTERVAL_MS = 100
const GRACE_MS = 2000

export function installGuard(ctx, peer, { stallTimeoutMs = 300_000 }) {
  const calls = new AsyncLocalStorage()
  let outermost
  let unwrap = () => {}

  // The guard must see the bytes that the adapter sees, so it goes around any later wrapper too.
  function wrapFetch() {
    const inner = globalThis.fetch
    const hooked = function fetch(input, init) {
      const call = hooked === outermost && calls.getStore()
      return call ? call.fetch(inner, input, init) : inner.call(this, input, init)
    }
    globalThis.fetch = outermost = hooked
    unwrap = () => {
      if (globalThis.fetch === hooked) globalThis.fetch = inner
    }
  }
  ctx.effect(() => () => unwrap())

  ctx.on(
    'llm/stream',
    (options, next) => {
      if (globalThis.fetch !== outermost) wrapFetch()
      const call = new GuardedCall(peer, options, stallTimeoutMs)
      return call.guard(scoped(calls, call, next))
    },
    { global: true },
  )
}

/** One model call. It may fetch several times; the last body that is streamed is the reply. */
class GuardedCall {
  #peer
  #options
  #stallMs
  #assembly = new Assembly()
  #exchange
  #activeAt = performance.now()
  #progress = '0 0'
  #finished = false
  #stalled = false

  constructor(peer, options, stallMs) {
    this.#peer = peer
    this.#options = options
    this.#stallMs = stallMs
    this.#exchange = new Exchange(peer)
  }

  fetch(inner, input, init) {
    this.#exchange.close()
    this.#exchange = new Exchange(this.#peer)
    this.#activeAt = performance.now()
    return this.#exchange.fetch(inner, input, init, this.#options.signal)
  }

  async *guard(chunks) {
    let isWatching = false
    const timer = setInterval(async () => {
      if (isWatching) return
      isWatching = true
      await this.#watch()
      isWatching = false
    }, WATCH_INTERVAL_MS)
    try {
      for await (const chunk of chunks) {
        if (chunk.type === 'finish') {
          const reason = await this.#judge(chunk.reason, timer)
          if (reason.kind === 'error') yield { type: 'finish', reason }
          else yield reason === chunk.reason ? chunk : { ...chunk, reason }
          return
        }
        if (this.#assembly.add(chunk)) this.#activeAt = performance.now()
        yield chunk
      }
      // The runtime takes a call that ends with no `finish` for a whole reply.
      yield { type: 'finish', reason: await this.#judge({ kind: 'stop' }, timer) }
    } finally {
      clearInterval(timer)
      this.#exchange.close()
    }
  }

  /** Show Python the new bytes, and end a body that has been silent for too long. */
  async #watch() {
    const exchange = this.#exchange
    const askedAt = performance.now()
    // If Python fails, so does its verdict.
    const { progress = 0, terminated } = (await exchange.show().catch(() => null)) ?? {}
    const mark = `${progress} ${exchange.response?.[PROGRESS] ?? 0}`
    if (mark !== this.#progress) this.#activeAt = performance.now()
    this.#progress = mark
    const silence = askedAt - this.#activeAt
    if (terminated || this.#finished) {
      if (silence >= Math.min(GRACE_MS, this.#stallMs)) exchange.endBody()
    } else if (silence >= this.#stallMs) {
      this.#stalled = true
      exchange.abort()
    }
  }

  async #judge(finish, timer) {
    const { signal, tools = [], purpose } = this.#options
    if (finish.kind === 'aborted' && !this.#stalled) return finish
    if (this.#stalled && !signal?.aborted) {
      const seconds = this.#stallMs / 1000
      return failure('TIMEOUT', `The model sent no payload for ${seconds} s (stall_timeout).`)
    }
    const exchange = this.#exchange
    this.#finished = true
    await exchange.ended // An adapter leaves at the terminator, and more may follow it.
    clearInterval(timer)
    const { text, calls, outputTokens } = this.#assembly.result()
    const reply = {
      finish,
      text,
      calls,
      tools: Object.fromEntries(tools.map((tool) => [tool.name, hasParameters(tool)])),
      purpose,
      atLimit: exchange.allowedExactly(outputTokens),
    }
    const verdict = await exchange.judge(reply, signal).catch(() => null)
    if (signal?.aborted) return { ...failure('ABORTED', 'The call was aborted.'), kind: 'aborted' }
    if (verdict?.finish !== undefined) return verdict.finish ?? finish
    if (finish.kind === 'error') return finish
    return failure('GUARD_FAILED', 'The SDK gave no verdict on the reply, so it was not used.')
  }
}

/** The text and the calls that the runtime builds from a reply's chunks. */
class Assembly {
  #blocks = new Map()
  #outputTokens = 0

  /** Return whether the chunk carried payload. */
  add(chunk) {
    if (chunk.type === 'usage') this.#outputTokens = chunk.usage.outputTokens
    if (chunk.index === undefined) return false
    let block = this.#blocks.get(chunk.index)
    if (!block) {
      block = { type: chunk.blockType ?? chunk.type.replace('-delta', ''), streamed: '' }
      this.#blocks.set(chunk.index, block)
    }
    if (chunk.type === 'block-end') Object.assign(block, chunk.block)
    else if (chunk.type === 'tool-call-delta') {
      block.id = chunk.id
      block.name = chunk.name || block.name
    }
    const delta = chunk.text ?? chunk.argumentsDelta
    if (delta && block.type !== 'reasoning') block.streamed += delta
    return delta !== ''
  }

  result() {
    const ofType = (wanted) => [...this.#blocks.values()].filter(({ type }) => type === wanted)
    const texts = ofType('text').map((block) => block.text ?? block.streamed)
    const calls = ofType('tool-call').map((call) => ({
      id: String(call.id ?? ''),
      name: String(call.name ?? ''),
      arguments: call.arguments ?? call.streamed,
      streamed: call.streamed,
    }))
    return { text: texts.join(''), calls, outputTokens: this.#outputTokens }
  }
}

function failure(code, message) {
  return { kind: 'error', failure: { code, message } }
}

function hasParameters({ parameters }) {
  return Object.keys(parameters?.properties ?? {}).length > 0
}
