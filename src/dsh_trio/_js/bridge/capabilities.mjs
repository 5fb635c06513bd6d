// What this runtime has, and which of our promises it lacks the internals for.

import { isFiles } from './logs.mjs'
import { seesImages, takesImages } from './options.mjs'
import { defaultMode } from './permissions.mjs'
import { personaOf } from './prompts.mjs'
import { drainOf, plain } from './services.mjs'

export async function describe(ctx, server, offer) {
  const found = {
    cancel: true,
    deltas: true,
    heal: true,
    tools: true,
    usage: true,
    approvals: ctx.get('approval'),
    images: await takesImages(ctx, server.provider, server.model),
    storage: ctx.get('sessionPersistence'),
    wait: server.wait,
  }
  return {
    features: Object.keys(found).filter((feature) => found[feature]),
    tools: offer.builtinTools(),
    providers: await providersOf(ctx, server),
    permissionMode: defaultMode(ctx),
  }
}

async function providersOf(ctx, server) {
  const providers = {}
  for (const { id: provider } of ctx.llm.listProviders()) {
    const ids = (await ctx.llm.listModels(provider).catch(() => [])).map(({ id }) => id)
    if (provider === server.provider && !ids.includes(server.model)) ids.push(server.model)
    const model = async (id) => {
      const info = await ctx.llm.resolveModelInfo(provider, id).catch(() => undefined)
      const efforts = info && (info.reasoning?.efforts ?? []).map((effort) => effort.id)
      return { id, images: seesImages(ctx, info), efforts }
    }
    providers[provider] = { models: await Promise.all(ids.map(model)) }
  }
  return providers
}

export function missingPromises(ctx, server) {
  const has = (name, ...methods) => methods.every((each) => plain(ctx, name)?.[each])
  const hasIfLoaded = (name, ...methods) => !ctx.get(name) || has(name, ...methods)
  const emits = (name, event) => sourceOf(plain(ctx, name)).includes(`"${event}"`)
  const perTurn = has('systemPrompt', 'assemble')
  const kept = {
    cancel:
      (!ctx.get('subagents') || drainOf(ctx.get('subagents'))) &&
      hasIfLoaded('jobs', 'list', 'kill', 'wait') &&
      hasIfLoaded('goals', 'disarm') &&
      hasIfLoaded('subprocess', 'spawn'),
    before_tool: emits('tools', 'tools/pre-execute'),
    after_tool:
      emits('tools', 'tools/post-execute') &&
      emits('tools', 'tools/execute') &&
      has('tools', 'postExecute'),
    approve: !ctx.get('approval') || emits('approval', 'approval/request'),
    permission_mode:
      perTurn && hasIfLoaded('sandboxPolicy', 'resolve') && hasIfLoaded('permissionPresets', 'set'),
    builtin_tools: perTurn && has('tools', 'view'),
    budget: emits('llm', 'llm/stream'),
    route: perTurn,
    system_prompt: perTurn && personaOf(ctx),
    fork: ctx.get('sessionPersistence'),
    compact: has('compaction', 'compactNow'),
    delete: isFiles(plain(ctx, 'sessionPersistence')),
    working_directory: server.getWorkingDirectory,
    title: has('sessionTitle', 'rename'),
  }
  return Object.keys(kept).filter((name) => !kept[name])
}

/** Listening for an event that is never sent is no error, so we look for its name in the sender. */
function sourceOf(service) {
  let source = ''
  for (let kind = service?.constructor; kind?.prototype; kind = Object.getPrototypeOf(kind)) {
    source += kind
  }
  return source
}
