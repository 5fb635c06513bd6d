// Gives each route the address, key, headers and timers that were asked for. This is done on the
// adapters, because a patch would replace all else that the user has configured for them.

import { OWN_USER_AGENT } from './outgoing.mjs'
import { plain, wrap } from './services.mjs'

const STOCK_IDLE_MS = 300_000

export function holdRoutes(ctx, { nativeProvider, native, keys, idleMs, idleWasAsked }) {
  // A timer that the user has configured stays, unless stall_timeout is given.
  const timer = (configured = STOCK_IDLE_MS) =>
    idleWasAsked || configured === STOCK_IDLE_MS ? idleMs : configured

  const source = sourceOf(ctx, nativeProvider)
  amend(source, 'options', (options) => ({
    ...options,
    ...native,
    streamIdleTimeoutMs: timer(options.streamIdleTimeoutMs),
  }))

  const asAsked = ([name, profile]) => [
    name,
    {
      ...profile,
      headers: profile.headers && keepingUserAgent(profile.headers),
      streamIdleTimeoutMs: timer(profile.streamIdleTimeoutMs),
      timeoutMs: timer(profile.timeoutMs),
    },
  ]
  for (const each of new Set(
    ctx
      .get('llm')
      .listProviders()
      .map(({ id }) => sourceOf(ctx, id)),
  )) {
    amend(each, 'profiles', (profiles) => new Map([...profiles].map(asAsked)))
  }
  takeKeysFromEnvironment(plain(ctx, 'credentials'), keys)
}

/** Where a provider's requests go, or null if its adapter does not tell. */
export function addressOf(ctx, provider) {
  const source = sourceOf(ctx, provider)
  return (source?.options?.() ?? source?.profiles?.().get(provider))?.baseURL ?? null
}

/**
 * The model can name a provider for a subagent, and the home one for summaries. Either gets only
 * a route that the program has named: at launch, in a patch, or for a session of its own.
 */
export function refuseUnnamedRoutes(ctx, server, atLaunch) {
  const named = new Set(atLaunch)
  const check = ({ provider, sessionId, purpose }, next) => {
    const agent = server.sessions.get(sessionId)?.handle.agent
    if (agent && (!purpose || provider === agent.options.provider)) named.add(provider)
    if (named.has(provider) || provider === agent?.session.requestContext?.()?.provider)
      return next()
    return refusal(`the provider "${provider}" is not one that the program has named`)
  }
  ctx.on('llm/stream', check, { global: true, prepend: true })
}

async function* refusal(message) {
  yield { type: 'finish', reason: { kind: 'error', failure: { code: 'NO_ADAPTER', message } } }
}

/** The functions from which a provider's adapter reads its settings. */
function sourceOf(ctx, provider) {
  const adapter = ctx.get('llm').adapters?.get(provider)?.adapter
  return adapter?.dependencies ?? adapter?.config
}

/** Adapters notice a change by identity, so the same settings must give the same object. */
function amend(source, name, change) {
  const read = source?.[name]
  if (!read) return
  const changed = new WeakMap()
  source[name] = () => {
    const settings = read()
    if (!changed.has(settings)) changed.set(settings, change(settings))
    return changed.get(settings)
  }
}

function keepingUserAgent(headers) {
  const own = Object.entries(headers).find(([name]) => name.toLowerCase() === 'user-agent')
  return own ? { ...headers, [OWN_USER_AGENT]: own[1] } : headers
}

/** A key that is saved in the home under the same name would win. */
function takeKeysFromEnvironment(credentials, keys) {
  if (!credentials) return
  wrap(credentials, 'resolve', async (resolve, name) => {
    if (!keys.includes(name)) return resolve(name)
    return process.env[name] ? { value: process.env[name], source: 'env' } : undefined
  })
}
