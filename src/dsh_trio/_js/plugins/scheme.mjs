// A TLS port hangs up on plain HTTP, just as a gateway does while it restarts. Only a handshake
// with the same port tells the two apart.

const HUNG_UP = ['ECONNRESET', 'EPIPE', 'UND_ERR_SOCKET']
const FROM_A_TLS_SERVER = /CERT|UNABLE_TO_VERIFY|INVALID_CA|INVALID_PURPOSE|_ALERT_/
const PROBE_MS = 2000

/** Give the cause `TLS_PORT` to a request that fails for that reason. */
export function noticeTlsPorts(fetch, isForModel) {
  // The origins that have answered, or have failed a handshake. They need no probe.
  const plain = new Set()
  return async (input, init) => {
    const url = isForModel(input, init) && URL.parse(input)
    if (url?.protocol !== 'http:' || plain.has(url.origin)) return fetch(input, init)
    try {
      const response = await fetch(input, init)
      plain.add(url.origin)
      return response
    } catch (error) {
      if (!HUNG_UP.includes(error.cause?.code)) throw error
      if (await speaksTls(fetch, url, init.signal)) {
        error.cause = Object.assign(new Error('the port speaks TLS'), { code: 'TLS_PORT' })
      } else if (!init.signal?.aborted) {
        plain.add(url.origin)
      }
      throw error
    }
  }
}

/** The probe carries no key, header or history. */
async function speaksTls(fetch, { hostname, port }, cancel) {
  const signal = AbortSignal.any([AbortSignal.timeout(PROBE_MS), cancel].filter(Boolean))
  const probe = { method: 'HEAD', redirect: 'manual', signal }
  return fetch(`https://${hostname}:${port || 80}/`, probe).then(
    () => true,
    (error) => FROM_A_TLS_SERVER.test(error.cause?.code),
  )
}
