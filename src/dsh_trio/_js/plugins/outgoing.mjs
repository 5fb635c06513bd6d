// The last word on each model request. It is installed before the bridge, so it lies beneath it.

import { noticeTlsPorts } from './scheme.mjs'
import { currentSession } from './services.mjs'
import { returningSignatures } from './signatures.mjs'
import { withValidThinking } from './thinking.mjs'

/** The runtime overwrites a route's own User-Agent, so that comes here under this name. */
export const OWN_USER_AGENT = 'x-dsh-trio-user-agent'

const MODEL_REQUEST = /\/(chat\/completions|responses)$/
const MODEL_PATH = /\/(chat\/completions|responses|messages)(\?|$)/
const MESSAGES_PATH = /\/messages(\?|$)/
const MAX_REDIRECTS = 5
const LASTING_USER_ID = 'x-deepseek-harness-user-id'
const KEY_HEADERS = ['authorization', 'x-api-key']

export function adjustRequests(ctx, { noKey, alternatives, nativeHost }) {
  const direct = withinOrigin(noticeTlsPorts(globalThis.fetch, isForModel))
  const send = returningSignatures(direct, () => currentSession(ctx))
  const candidates = new Map(alternatives.map((pair) => [pair[0], pair]))

  globalThis.fetch = (input, init) => {
    if (!init || input instanceof Request) return send(input, init)
    const url = String(input)
    const request = { ...init, dispatcher: init.dispatcher ?? WITHOUT_TIMERS }
    request.headers = new Headers(init.headers)
    if (URL.parse(url)?.hostname !== nativeHost) request.headers.delete(LASTING_USER_ID)
    for (const name of KEY_HEADERS) {
      if (request.headers.get(name)?.endsWith(noKey)) request.headers.delete(name)
    }
    if (request.headers.has(OWN_USER_AGENT)) {
      request.headers.set('user-agent', request.headers.get(OWN_USER_AGENT))
      request.headers.delete(OWN_USER_AGENT)
    }
    if (isForModel(url, init) && MESSAGES_PATH.test(url))
      request.body = withValidThinking(init.body)
    const endpoint = MODEL_REQUEST.exec(url)?.[0]
    const base = endpoint && url.slice(0, -endpoint.length)
    if (!candidates.has(base) || typeof init.body !== 'string') return send(input, request)
    return findEndpoint(candidates, base, (address) => send(address + endpoint, request))
  }
}

const isForModel = (input, init) => MODEL_PATH.test(input) && typeof init?.body === 'string'

/** Node would follow a redirect anywhere, with `x-api-key`, our other headers and the history. */
function withinOrigin(fetch) {
  return async (input, init) => {
    if (!isForModel(input, init) || (init.redirect ?? 'follow') !== 'follow')
      return fetch(input, init)
    for (let url = new URL(input), hops = 0; ; hops++) {
      const response = await fetch(url, { ...init, redirect: 'manual' })
      const moved = [307, 308].includes(response.status) && response.headers.get('location')
      const next = moved && URL.parse(moved, url)
      if (next?.origin !== url.origin || hops === MAX_REDIRECTS) return response
      await response.body?.cancel()
      url = next
    }
  }
}

/** Only the server knows whether its paths begin with /v1. The first to be served is kept. */
async function findEndpoint(candidates, base, sendTo) {
  let firstMiss
  for (const address of candidates.get(base)) {
    const response = await sendTo(address)
    if (!isMiss(response)) {
      if (response.ok) candidates.set(base, [address])
      await firstMiss?.body?.cancel()
      return response
    }
    if (firstMiss) await response.body?.cancel()
    firstMiss ??= response
  }
  return firstMiss
}

/** A gateway with a web page serves that page at every path that it does not know. */
function isMiss({ ok, status, headers }) {
  return status === 404 || status === 405 || (ok && /^text\/html/.test(headers.get('content-type')))
}

// Node's own fetch gives up after 300 s of silence, whatever stall_timeout or an MCP timeout says.
const WITHOUT_TIMERS = {
  dispatch(options, handler) {
    const usual = globalThis[Symbol.for('undici.globalDispatcher.1')]
    return usual.dispatch({ ...options, headersTimeout: 0, bodyTimeout: 0 }, handler)
  },
}
