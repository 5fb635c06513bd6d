// Adds the `trio/` methods to the runtime's stock JSON-RPC server. It forwards and enforces: every
// decision is made in Python. The methods are specified in spec/protocol.md.

import { Calls } from './calls.mjs'
import { describe, missingPromises } from './capabilities.mjs'
import { Commands } from './commands.mjs'
import { deleteSession } from './delete.mjs'
import { installGuard } from './guard.mjs'
import { installHeal } from './heal.mjs'
import { apply as endWithParent } from './lifetime.mjs'
import { Offer } from './offer.mjs'
import { Options } from './options.mjs'
import { installRequests } from './requests.mjs'
import { installAfterTool } from './results.mjs'
import { Runs } from './runs.mjs'
import { Sessions } from './sessions.mjs'
import { takeShortcuts } from './shortcuts.mjs'
import { installSteps } from './steps.mjs'
import { fork, history, list } from './stored.mjs'
import { Turns } from './turns.mjs'
import { watchUsage } from './usage.mjs'

export const name = 'dsh-trio-bridge'
export const inject = ['agents', 'sessions', 'tools', 'llm']

export async function apply(ctx, config) {
  endWithParent()
  const { HarnessSdkJsonRpcServer } = await ctx.loader.import('@deepseek-ai/dsh-sdk-jsonrpc-server')
  const { prototype } = HarnessSdkJsonRpcServer
  const stock = prototype.handleRequest
  const inOrder = perSessionQueue()
  let methods = {}

  prototype.handleRequest = async function (method, params) {
    if (method === 'trio/hello') {
      const missing = missingPromises(ctx, this)
      const defaults = { id: 0, ...params?.defaults }
      const parts = install(ctx, this, config, defaults, missing)
      methods = methodsOf(ctx, this, stock.bind(this), parts)
      await parts.options.complete(defaults)
      return { ...(await describe(ctx, this, parts.options.offer)), missing }
    }
    if (!Object.hasOwn(methods, method)) return stock.call(this, method, params)
    const sessionIds = params?.newId ? [params.sessionId, params.newId] : [params?.sessionId]
    const result = await inOrder(sessionIds, () => methods[method](params))
    // Long work gives up its place in the queue once it has started.
    return result?.later ?? result
  }
  ctx.effect(() => () => {
    prototype.handleRequest = stock
  })
}

function install(ctx, server, config, defaults, missing) {
  const { transport } = server
  const sessions = new Sessions(ctx, server)
  const turns = new Turns(ctx, defaults, sessions.isClients)
  const calls = new Calls(ctx, transport, turns)

  const reportUsage = watchUsage(ctx, transport, turns)
  if (config.shortcuts) takeShortcuts(ctx, server.transport, sessions.lookup)
  installRequests(ctx, server.transport)
  installHeal(ctx, server.transport)
  installGuard(ctx, server.transport, config) // later, so that it judges what was healed
  reportUsage()
  installSteps(ctx, turns, calls)
  installAfterTool(ctx, turns, calls)

  const offer = new Offer(ctx, turns, calls, config.sparedTools)
  const options = new Options(ctx, server, turns, offer, missing)
  return { sessions, turns, options, defaults, commands: new Commands(ctx, turns) }
}

function methodsOf(ctx, server, stock, parts) {
  const { sessions, options, commands, defaults } = parts
  const runs = new Runs(ctx, server.transport, parts)
  const runOf = ({ run }) => (run ? options.complete(run) : defaults)
  const release = (sessionId) => runs.end({ sessionId, release: true })
  const thenSave = (method) => async (params) => {
    const { agent } = await sessions.open({ sessionId: params.sessionId })
    const result = await stock(method, params)
    await sessions.save(agent)
    return result
  }
  // Two at once would each leave a shared image to the other.
  const deletions = perSessionQueue()
  const directories = ['session/working-directory/get', 'session/working-directory/set']
  return {
    ...(server.getWorkingDirectory && Object.fromEntries(directories.map((m) => [m, thenSave(m)]))),
    'session/prompt': async (params) => {
      await runs.expectPrompt(params.sessionId, await runOf(params))
      return stock('session/prompt', params)
    },
    'trio/ping': () => {},
    'trio/run/begin': (params) => runs.begin(params),
    'trio/run/end': (params) => runs.end(params),
    'trio/steer': (params) => runs.steer(params),
    'trio/session/create': async (params) => sessions.save((await sessions.open(params)).agent),
    'trio/session/resume': async ({ sessionId }) => void (await sessions.resume(sessionId)),
    'trio/session/flush': (params) => runs.flush(params),
    'trio/session/evict': (params) => runs.evict(params),
    'trio/session/list': () => list(ctx),
    'trio/session/history': (params) => history(ctx, params),
    'trio/session/fork': (params) => fork(ctx, sessions, options.permissions, params),
    'trio/session/compact': async (params) =>
      runs.startCompaction(params.sessionId, await runOf(params)),
    'trio/session/title': (params) => sessions.setTitle(params),
    'trio/session/delete': ({ sessionId }) =>
      deletions([''], () => deleteSession(ctx, { sessions, commands, release }, sessionId)),
  }
}

/**
 * The server runs requests concurrently, but a cancel must not overtake its own prompt, nor a run
 * the fork that makes its session.
 */
function perSessionQueue() {
  const tails = new Map()
  return (sessionIds, work) => {
    const result = Promise.all(sessionIds.map((id) => tails.get(id))).then(work)
    const forget = () => {
      for (const id of sessionIds) if (tails.get(id) === tail) tails.delete(id)
    }
    const tail = result.then(forget, forget)
    for (const id of sessionIds) tails.set(id, tail)
    return result
  }
}
