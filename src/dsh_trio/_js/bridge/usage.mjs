// Reports every model request with its tokens, however it ends.
// The runtime's adapters give usage only for a whole reply, so the body is watched as well.

import { AsyncLocalStorage } from 'node:async_hooks'

const HAS_USAGE = /"usage"\s*:\s*\{/
const MAX_LINE = 1 << 20

/** Call this before anything else wraps `fetch`, and the function that it returns afterwards. */
export function watchUsage(ctx, transport, turns) {
  const meters = new AsyncLocalStorage()
  const inner = globalThis.fetch
  globalThis.fetch = function fetch(...args) {
    const meter = meters.getStore()
    const pending = inner.apply(this, args)
    return meter ? pending.then((response) => meter.watch(response)) : pending
  }

  async function* metered(options, next) {
    const { sessionId, provider, model, signal } = options
    if (signal?.aborted) return yield* next()
    const run = turns.runOf(ctx.agents.get(sessionId)).id
    const meter = new Meter((usage, seconds) => {
      const event = { type: 'trio/request', data: { run, provider, model, usage, seconds } }
      transport.notify('trio/event', { sessionId, event })
    })
    signal?.addEventListener('abort', meter.close)
    let chunks
    try {
      chunks = meters.run(meter, next)[Symbol.asyncIterator]()
      // The request is sent on the way to the first chunk.
      let step = await meters.run(meter, () => chunks.next())
      for (; !step.done; step = await chunks.next()) {
        if (step.value.type === 'usage') meter.reported = step.value.usage
        if (step.value.type === 'finish') meter.close()
        yield step.value
      }
    } finally {
      signal?.removeEventListener('abort', meter.close)
      meter.close()
      await chunks?.return?.()
    }
  }

  // Last in line, so that it also sees the replies that another listener refuses.
  const listener = (options, next) => (options.sessionId ? metered(options, next) : next())
  return () => ctx.on('llm/stream', listener, { global: true })
}

class Meter {
  reported
  #report
  #started = performance.now()
  #decoder = new TextDecoder()
  #partial = ''
  /** The first and the latest line with usage. Only a request that went wrong parses them. */
  #lines = []

  constructor(report) {
    this.#report = report
  }

  close = () => {
    const isKnown = this.reported?.inputTokens || this.reported?.outputTokens
    const usage = isKnown ? this.reported : usageIn([...this.#lines, this.#partial])
    this.#report?.(usage, (performance.now() - this.#started) / 1000)
    this.#report = undefined
  }

  watch(response) {
    if (response.status !== 200 || !response.body) return response
    const reader = response.body.getReader()
    const pull = async (controller) => {
      const { done, value } = await reader.read()
      if (done) return controller.close()
      this.#read(value)
      controller.enqueue(value)
    }
    const source = { pull, cancel: (reason) => reader.cancel(reason) }
    const watched = new Response(new ReadableStream(source, { highWaterMark: 0 }), response)
    return Object.defineProperty(watched, 'url', { value: response.url })
  }

  #read(bytes) {
    const lines = this.#decoder.decode(bytes, { stream: true }).split('\n')
    lines[0] = this.#partial + lines[0]
    const partial = lines.pop()
    this.#partial = partial.length > MAX_LINE ? '' : partial
    for (const line of lines) {
      if (HAS_USAGE.test(line)) this.#lines[Math.min(this.#lines.length, 1)] = line
    }
  }
}

/** Usage in the runtime's shape, where input leaves out what the cache served. */
function usageIn(lines) {
  const raw = Object.assign({}, ...lines.map(rawUsage))
  const details = raw.prompt_tokens_details ?? raw.input_tokens_details
  const cached = count(details?.cached_tokens ?? raw.prompt_cache_hit_tokens)
  const usage = {
    inputTokens: count(count(raw.input_tokens ?? raw.prompt_tokens) - cached),
    outputTokens: count(raw.output_tokens ?? raw.completion_tokens),
  }
  const [read, written] = [raw.cache_read_input_tokens ?? cached, raw.cache_creation_input_tokens]
  if (count(read)) usage.cacheReadTokens = read
  if (count(written)) usage.cacheWriteTokens = written
  return usage
}

function rawUsage(line) {
  try {
    const payload = JSON.parse(line.replace(/^data:/, ''))
    const usage = payload.usage ?? payload.message?.usage ?? payload.response?.usage
    return Object.fromEntries(Object.entries(usage).filter(([, value]) => value !== null))
  } catch {
    return {} // The line was cut short, or holds no usage.
  }
}

function count(value) {
  return Number.isSafeInteger(value) && value > 0 ? value : 0
}
