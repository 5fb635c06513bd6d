// Gives each route the address, key and timers that were asked for. This is done on the adapters,
// because a patch would replace all else that the user has configured for them.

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

  const withTimers = ([name, profile]) => {
    const streamIdleTimeoutMs = timer(profile.streamIdleTimeoutMs)
    return [name, { ...profile, streamIdleTimeoutMs, timeoutMs: timer(profile.timeoutMs) }]
  }
  for (const each of new Set(
    ctx
      .get('llm')
      .listProviders()
      .map(({ id }) => sourceOf(ctx, id)),
  )) {
    amend(each, 'profiles', (profiles) => new Map([...profiles].map(withTimers)))
  }
  takeKeysFromEnvironment(ctx.get('credentials'), keys)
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

/** A key that is saved in the home under the same name would win. */
function takeKeysFromEnvironment(service, keys) {
  const credentials = service?.[Symbol.for('cordis.original')]
  if (!credentials) return
  const { resolve } = credentials
  credentials.resolve = async function (name) {
    if (!keys.includes(name)) return resolve.call(this, name)
    return process.env[name] ? { value: process.env[name], source: 'env' } : undefined
  }
}
