// Has a tool's result rewritten before any part of it is cut, spilled or stored: a failure loses
// its secrets, and `after_tool` sees every result.

import { plain, wrap } from './services.mjs'

const MAX_OUTPUT_BYTES = 16 << 20
const LINE_CUT = '... (line truncated to '
const LAST_WORD = /[^\s"']+$/
const LONGEST_WORD = 256
const FILE_READERS = ['read', 'grep', 'bash', 'pwsh']
const WITHHELD = 'Error: the result of this call was withheld'
const CANCELLED = 'Error: the call was cancelled'

export function installAfterTool(ctx, turns, calls) {
  redactFailures(ctx, calls)
  keepWholeWithoutReaders(ctx, turns)

  // Last in line, so that the listeners that cut and spill work on what we return.
  ctx.on('tools/post-execute', async (exec, result, next) => {
    const decision = await next()
    if (!calls.isHooked('after_tool', exec.agent)) return decision
    const blocks = decision.feedback ?? decision.content ?? result.content
    const whole = (blocks === result.content && searchResult(exec, result)) || wholeWords(blocks)
    const answer = await calls.ask('after_tool', exec, { result: whole }).catch(() => undefined)
    if (!answer?.ok || typeof answer.text !== 'string') {
      return { kind: 'block', feedback: [{ type: 'text', text: WITHHELD }] }
    }
    const others = blocks.filter(({ type }) => type !== 'text')
    const isSame = answer.text === textOf(blocks)
    const content = isSame ? blocks : [{ type: 'text', text: answer.text }, ...others]
    if (decision.kind === 'block') return { ...decision, feedback: content }
    return { kind: 'accept', content, additionalContexts: decision.additionalContexts }
  })

  // Metadata is stored for the web page, and repeats the result: the lines read, an edit's context.
  wrap(plain(ctx, 'tools'), 'postExecute', (inner, exec, result) => {
    const { meta: _, ...rest } = result
    return inner(exec, calls.isHooked('after_tool', exec.agent) ? rest : result)
  })

  keepOutputInMemory(ctx, () => turns.cause?.run.hooks.includes('after_tool'))
}

/** An MCP server that refuses a token often quotes it. Only the client knows what is secret. */
function redactFailures(ctx, calls) {
  const redact = async (exec, next) => {
    const result = await next()
    if (!result.isError || result.error?.info?.code?.startsWith?.('ABORTED')) return result
    const before = textOf(result.content)
    const call = { ...exec, arguments: {} }
    const answer = await calls.ask('failure', call, { result: before }).catch(() => undefined)
    const text = answer?.ok ? answer.text : exec.signal?.aborted ? CANCELLED : WITHHELD
    if (text === before) return result
    const others = result.content.filter(({ type }) => type !== 'text')
    const error = { ...result.error, message: text.replace(/^Error: /, '') }
    return { ...result, error, content: [{ type: 'text', text }, ...others] }
  }
  ctx.on('tools/execute', redact, { prepend: true })
}

/** The middle of a long result goes to a file. If that fails, the runtime leaves it whole. */
function keepWholeWithoutReaders(ctx, turns) {
  wrap(plain(ctx, 'spillStore'), 'saveText', (save, request) => {
    const { builtinTools, tools } = turns.runOf(ctx.agents.get(request.owner.sessionId))
    const canRead = builtinTools?.some((name) => FILE_READERS.includes(name)) ?? true
    if (canRead || !tools.some(({ name }) => name === request.source?.toolName))
      return save(request)
    throw new Error('the agent has no tool to read the rest with')
  })
}

/** A command's long output would go to a file as it comes, and only its end into the result. */
function keepOutputInMemory(ctx, isHooked) {
  const inMemory = (stream) =>
    stream?.spill ? { maxBytes: Math.max(stream.maxBytes, MAX_OUTPUT_BYTES) } : stream
  wrap(plain(ctx, 'subprocess'), 'spawn', (spawn, spec) => {
    if (!isHooked()) return spawn(spec)
    const { stdout, stderr } = spec.stdio
    const stdio = { ...spec.stdio, stdout: inMemory(stdout), stderr: inMemory(stderr) }
    return spawn({ ...spec, stdio })
  })

  const jobs = plain(ctx, 'jobs')
  const usual = jobs?.retainBytes
  if (!usual) return
  const get = () => (isHooked() ? Math.max(usual, MAX_OUTPUT_BYTES) : usual)
  Object.defineProperty(jobs, 'retainBytes', { get, configurable: true })
}

/** All that `grep` or `glob` found. Their own text has only the first matches, cut short. */
function searchResult({ name }, { value }) {
  if (name === 'glob') return value?.paths?.join('\n')
  if (name !== 'grep' || !value?.matches?.length) return undefined
  const { length } = value.matches
  const files = [...Map.groupBy(value.matches, ({ path }) => path)].map(([path, matches]) =>
    [path, ...matches.map(({ lineNumber, line }) => `Line ${lineNumber}: ${line}`)].join('\n'),
  )
  return [`Found ${length} ${length === 1 ? 'match' : 'matches'}`, ...files].join('\n\n')
}

/** `read` cuts long lines itself. A hook would not recognise the first half of a secret. */
function wholeWords(blocks) {
  const pieces = textOf(blocks).split(LINE_CUT)
  const tidy = (piece) =>
    piece.slice(0, -LONGEST_WORD) + piece.slice(-LONGEST_WORD).replace(LAST_WORD, '')
  return [...pieces.slice(0, -1).map(tidy), pieces.at(-1)].join(LINE_CUT)
}

function textOf(blocks) {
  return blocks.flatMap((block) => (block.type === 'text' ? [block.text] : [])).join('\n')
}
