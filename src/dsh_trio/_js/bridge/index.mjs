// Adds the `trio/` methods to the runtime's stock JSON-RPC server. It only forwards: every
// decision is made in Python. The methods are specified in spec/protocol.md.

import { Calls } from './calls.mjs'
import { installGuard } from './guard.mjs'
import { installHeal } from './heal.mjs'
import { installRequests } from './requests.mjs'
import { Runs } from './runs.mjs'
import { history, list, resume } from './sessions.mjs'
import { takeShortcuts } from './shortcuts.mjs'

export const name = 'dsh-trio-bridge'
export const inject = ['agents', 'sessions', 'tools', 'llm']

export async function apply(ctx, config) {
  const { HarnessSdkJsonRpcServer } = await ctx.loader.import('@deepseek-ai/dsh-sdk-jsonrpc-server')
  const { prototype } = HarnessSdkJsonRpcServer
  const stock = prototype.handleRequest
  const inOrder = perSessionQueue()
  let methods = {}

  prototype.handleRequest = async function (method, params) {
    if (method === 'trio/hello') {
      methods = connect(ctx, this, stock, params, config)
      return { features: await features(ctx, this) }
    }
    if (!Object.hasOwn(methods, method)) return stock.call(this, method, params)
    return inOrder(params.sessionId, () => methods[method](params))
  }
  ctx.effect(() => () => {
    prototype.handleRequest = stock
  })
}

function connect(ctx, server, stock, wishes, config) {
  if (config.shortcuts) takeShortcuts(ctx, server.transport)
  installRequests(ctx, server.transport)
  installHeal(ctx, server.transport)
  installGuard(ctx, server.transport, config) // last, so that it judges what was healed
  const runs = new Runs(ctx, server, new Calls(ctx, server.transport, wishes))
  return {
    'session/prompt': (params) => stock.call(server, 'session/prompt', params),
    'trio/run/begin': (params) => runs.begin(params),
    'trio/run/end': (params) => runs.end(params),
    'trio/steer': (params) => runs.steer(params),
    'trio/session/create': (params) => runs.create(params),
    'trio/session/flush': (params) => runs.flush(params),
    'trio/session/resume': (params) => resume(ctx, server, params),
    'trio/session/list': () => list(ctx),
    'trio/session/history': (params) => history(ctx, params),
  }
}

async function features(ctx, server) {
  const model = await ctx.llm.resolveModelInfo(server.provider, server.model).catch(() => ({}))
  const found = {
    cancel: true,
    deltas: true,
    heal: true,
    tools: true,
    approvals: ctx.get('approval'),
    images: ctx.get('attachments') && (model.inputModalities?.includes('image') ?? true),
    storage: ctx.get('sessionPersistence'),
    wait: server.wait,
  }
  return Object.keys(found).filter((feature) => found[feature])
}

/** The server runs requests concurrently, but a cancel must not overtake its own prompt. */
function perSessionQueue() {
  const tails = new Map()
  return (sessionId, work) => {
    const result = (tails.get(sessionId) ?? Promise.resolve()).then(work)
    const tail = result
      .catch(() => {})
      .then(() => tails.get(sessionId) === tail && tails.delete(sessionId))
    tails.set(sessionId, tail)
    return result
  }
}
