// Holds the runtime to the launch options. It is loaded with or without the bridge.

import { adjustRequests } from './outgoing.mjs'
import { holdRoutes } from './routes.mjs'

export async function apply(ctx, config) {
  adjustRequests(config.routes)
  const app = ctx.get('appReady')
  const ready = app && new Promise((resolve) => app.onReady(resolve))

  const server = await ctx.loader.import('@deepseek-ai/dsh-sdk-jsonrpc-server')
  const { prototype } = server.HarnessSdkJsonRpcServer
  const { initialize } = prototype
  prototype.initialize = async function (params) {
    // An earlier answer could overtake the report of plugins that failed to load, and a broken
    // start would pass for a good one.
    await ready
    const result = await initialize.call(this, params)
    holdRoutes(ctx, config.routes)
    return result
  }
}
