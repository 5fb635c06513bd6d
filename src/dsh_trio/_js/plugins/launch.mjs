// Holds the runtime to the launch options, and tells in the answer to `initialize` what is then in
// effect. It is loaded with or without the bridge.

import { createRequire } from 'node:module'
import { confine, effectiveMode, isConfined } from './confine.mjs'
import { refuseDeltasThatAreNotText } from './deltas.mjs'
import { limitInstructions } from './instructions.mjs'
import { adjustRequests } from './outgoing.mjs'
import { addressOf, holdRoutes, refuseUnnamedRoutes } from './routes.mjs'

const SERVER = '@deepseek-ai/dsh-sdk-jsonrpc-server'

export async function apply(ctx, config) {
  amendRows(ctx, config.amendments)
  adjustRequests(ctx, config.routes)
  const app = ctx.get('appReady')
  const ready = app && new Promise((resolve) => app.onReady(resolve))

  const { prototype } = (await ctx.loader.import(SERVER)).HarnessSdkJsonRpcServer
  const { FsError } = await ctx.loader.import('@deepseek-ai/dsh-fs')
  const { initialize } = prototype
  prototype.initialize = async function (params) {
    // An earlier answer could overtake the report of plugins that failed to load, and a broken
    // start would pass for a good one.
    await ready
    const result = await initialize.call(this, params)
    if (config.needsSandbox && !isConfined(ctx)) {
      throw new Error(
        "the home's configuration takes the sandbox away; " +
          'to run without one, ask for the permission mode danger-full-access',
      )
    }
    holdRoutes(ctx, config.routes)
    refuseDeltasThatAreNotText(ctx)
    refuseUnnamedRoutes(ctx, this, [params.provider, ...config.routes.named])
    limitInstructions(ctx, config.instructions)
    confine(ctx, config.folders, FsError)
    const baseUrl = addressOf(ctx, params.provider)
    return { ...result, trio: { release: release(), permissionMode: effectiveMode(ctx), baseUrl } }
  }
}

/** Change single settings, where a patch would replace a row's all. Such rows wait for us. */
function amendRows(ctx, amendments) {
  function amend(_, next) {
    const amendment = amendments[this.entry?.options.id]
    return amendment ? { ...next(), ...amendment } : next()
  }
  ctx.on('internal/config', amend, { global: true })
  ctx.provide('dshTrioLaunch', true)
}

/** The runtime's version as its wheel spells it: 0.2.1-rc.2 is 0.2.1rc2. */
function release() {
  try {
    const { version } = createRequire(process.pkg?.entrypoint ?? process.argv[1])(
      `${SERVER}/package.json`,
    )
    return version.replace(/-rc\./, 'rc')
  } catch {
    return null
  }
}
