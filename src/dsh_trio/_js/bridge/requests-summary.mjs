// Has the runtime summarise a history of any length. What does not fit one request goes in pieces,
// each with the summary of those before it.

import { setTimeout as sleep } from 'node:timers/promises'
import { roughTokens } from './requests-window.mjs'

const CUT_NOTE = '\n[The summary reached its length limit here.]'
const GAP_NOTE = '\n[The middle is left out, because it does not fit the context window.]\n'
// The codes of failures that often pass, among them a reply that the guard refused.
const PASSING = new Set(['EMPTY_RESPONSE', 'RATE_LIMIT', 'SERVER', 'TIMEOUT', 'TRANSPORT'])
const RETRY_DELAYS_MS = [500, 2000]

export async function summarizeInPieces(job, input) {
  const { ctx, ask, windows, engine, agent, signal } = job
  const route = await routeOf(job)
  if (!route) return job.summarize.call(engine, input, agent, signal)
  const writer = { ...job, route }
  const { density } = windows.measure(agent.session)
  const meter = ctx.get('tokenMeter')
  const tokensOf = (messages) =>
    Math.ceil(density * messages.reduce((sum, each) => sum + meter.estimateMessage(each), 0))

  const head = input.messages[0]?.role === 'system' ? input.messages.slice(0, 1) : []
  const exchanges = exchangesOf(input.messages.slice(head.length))
  const system = tokensOf(head) + roughTokens(input.system)
  const sizes = { route, system, tools: Math.ceil(density * roughTokens(input.tools)) }
  let limits = await ask('summary', sizes, signal)
  let result
  for (let done = 0; done < exchanges.length;) {
    if (!limits.history) throw new Error('the window leaves no room to ask for a summary')
    const piece = result ? [userText(earlierSummary(result))] : []
    let room = limits.history - tokensOf(piece)
    let next = done
    for (; next < exchanges.length && tokensOf(exchanges[next]) <= room; next += 1) {
      room -= tokensOf(exchanges[next])
      piece.push(...exchanges[next])
    }
    if (next === done) piece.push(abridged(exchanges[next++], room / density))
    const tools = limits.tools ? input.tools : undefined
    try {
      const written = await persistently(
        writer,
        { ...input, tools, messages: [...head, ...piece] },
        limits,
      )
      result = withUsageOf(result, written)
      done = next
    } catch (error) {
      if (error.code !== 'CONTEXT_WINDOW_EXCEEDED') throw error
      const refused = Math.min(tokensOf(piece), limits.history)
      limits = await ask('summary', { ...sizes, refused }, signal)
      if (!limits.history) throw error
    }
  }
  return result
}

/** The model that writes summaries, with the most that it may write. */
async function routeOf({ engine: { config }, agent, windows }) {
  const chosen = { provider: config.summarizationProvider, model: config.summarizationModel }
  const { provider, model } = chosen.provider ? chosen : agent.options
  const route = await windows.route({ provider, model })
  return route && { ...route, maxTokens: Math.min(route.maxTokens ?? Infinity, config.maxTokens) }
}

/** The runtime retries only the agent's own requests. */
async function persistently(job, input, limits) {
  for (const delay of RETRY_DELAYS_MS) {
    try {
      return await summarizeOnce(job, input, limits)
    } catch (error) {
      if (!PASSING.has(error.code)) throw error
      await sleep(delay, undefined, { signal: job.signal })
    }
  }
  return summarizeOnce(job, input, limits)
}

/**
 * With a limit in `words`, the model is told of it, and a summary that runs past it is kept with a
 * note. The runtime would discard that one, and a small model would then never get past this point.
 */
async function summarizeOnce(job, input, { output, words }) {
  const { ctx, engine, summarize, route, agent, signal } = job
  let wasCut = false
  async function* stream(options) {
    const messages = [...options.messages]
    if (words) messages.push(userText(`${textOf([messages.pop()])}\n- Use at most ${words} words.`))
    for await (const chunk of ctx.llm.stream({ ...options, messages })) {
      wasCut = Boolean(words) && chunk.reason?.kind === 'max-tokens'
      yield wasCut ? { ...chunk, reason: { kind: 'stop' } } : chunk
    }
  }
  const target = { summarizationProvider: route.provider, summarizationModel: route.model }
  const config = { ...engine.config, ...target, maxTokens: output }
  const result = await summarize.call({ config, ctx: { llm: { stream } } }, input, agent, signal)
  if (!wasCut) return result
  return { ...result, summary: [...result.summary, { type: 'text', text: CUT_NOTE }] }
}

/** A tool's result stays with the reply that called it. */
function exchangesOf(messages) {
  const exchanges = []
  for (const message of messages) {
    if (message.source?.kind === 'tool' && exchanges.length) exchanges.at(-1).push(message)
    else exchanges.push([message])
  }
  return exchanges
}

/** The two ends of an exchange that is too large for any request. */
function abridged(exchange, tokens) {
  const text = exchange.map((message) => `${message.role}: ${textOf([message])}`).join('\n')
  const end = Math.max(Math.floor(tokens * 1.5), GAP_NOTE.length)
  return userText(text.length > 2 * end ? text.slice(0, end) + GAP_NOTE + text.slice(-end) : text)
}

function earlierSummary({ summary }) {
  return `<compacted-summary>\n${textOf([{ content: summary }])}\n</compacted-summary>`
}

function textOf(messages) {
  const blocks = messages.flatMap(({ content }) => content)
  return blocks.map((block) => block.text ?? JSON.stringify(block)).join('\n')
}

function userText(text) {
  return {
    role: 'user',
    source: { kind: 'user' },
    content: [{ type: 'text', text: text.toWellFormed() }],
  }
}

function withUsageOf(earlier, result) {
  if (!earlier?.usage) return result
  const usage = { ...earlier.usage }
  for (const [key, tokens] of Object.entries(result.usage ?? {}))
    usage[key] = (usage[key] ?? 0) + tokens
  return { ...result, usage }
}
