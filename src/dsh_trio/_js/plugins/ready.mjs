// Holds the answer to `initialize` until the runtime has reported the plugins that failed to load.
// Otherwise the answer can overtake that report, and a broken start would pass for a good one.

export async function apply(ctx) {
  const app = ctx.get('appReady')
  if (!app) return
  const ready = new Promise((resolve) => app.onReady(resolve))
  const server = await ctx.loader.import('@deepseek-ai/dsh-sdk-jsonrpc-server')
  const { prototype } = server.HarnessSdkJsonRpcServer
  const { initialize } = prototype
  prototype.initialize = async function (params) {
    await ready
    return initialize.call(this, params)
  }
}
