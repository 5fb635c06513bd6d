// The Python healer as a child process: the `peer` that heal.mjs talks to.
import { spawn } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { JsonRpcLineTransport } from '@deepseek-ai/dsh-sdk-protocol'

const COMMAND_FILE = new URL('healer.json', import.meta.url)
const REPLY_TIMEOUT_MS = 10_000
const LINGER_MS = 5000
const KEPT_STDERR = 2000
const SECRET_NAME = /KEY|TOKEN|SECRET|PASSWORD/i

/** Starts on the first request, and on the first one after each death. It exits on stdin EOF. */
export class HealerProcess {
  /** The last death, as `{cause, time}`. */
  failure = null
  #onReport
  #running = null
  #closed = false
  #closing

  constructor(onReport) {
    this.#onReport = onReport
  }

  /** Takes no abort signal: a reply that the caller gave up on must still come, or we restart. */
  async request(method, params) {
    if (this.#closed) throw new Error('the plugin was unloaded')
    this.#running ??= this.#start()
    const { transport, kill } = this.#running
    const timer = setTimeout(
      kill,
      REPLY_TIMEOUT_MS,
      `did not answer in ${REPLY_TIMEOUT_MS / 1000} s`,
    )
    try {
      return await transport.request(method, params)
    } finally {
      clearTimeout(timer)
    }
  }

  notify(method, params) {
    this.#running?.transport.notify(method, params)
  }

  /** Returns what ends the use. The process is then stopped, unless another use begins soon. */
  use() {
    clearTimeout(this.#closing)
    this.#closed = false
    return () => {
      this.#closing = setTimeout(() => {
        this.#closed = true
        this.#running?.kill()
      }, LINGER_MS).unref()
    }
  }

  #start() {
    // Read at each start, so that `plugin add` mends a moved Python without a restart.
    const [python, ...args] = JSON.parse(readFileSync(COMMAND_FILE, 'utf8')).command
    const env = Object.entries(process.env).filter(([name]) => !SECRET_NAME.test(name))
    // Its own session keeps the terminal's Ctrl-C for the runtime, which then closes us.
    const child = spawn(python, args, { env: Object.fromEntries(env), detached: true })
    let cause
    let stderr = ''
    child.on('error', (error) => {
      cause ??= `could not start (${error.code})`
    })
    child.stdin.on('error', () => {}) // a broken pipe is reported by 'close'
    child.stderr.setEncoding('utf8').on('data', (text) => {
      stderr = (stderr + text).slice(-KEPT_STDERR)
    })

    const transport = new JsonRpcLineTransport(child.stdout, child.stdin)
    transport.onNotification((method, params) => {
      if (method === 'plugin/report') this.#onReport(params)
      else log(params.message)
    })
    transport.start()
    // Requests fail only at 'close', so that whoever sees one fail can also read the cause.
    child.stdout.off('end', transport.onInputEnd)
    child.on('close', (code, signal) => {
      this.#running = null
      cause ??= signal ? `was killed by ${signal}` : `exited with code ${code}`
      if (!this.#closed) this.#record(`${python} ${cause}\n${stderr}`.trim())
      transport.close()
    })
    function kill(reason) {
      cause ??= reason
      child.kill('SIGKILL')
    }
    return { transport, kill }
  }

  #record(cause) {
    if (cause !== this.failure?.cause)
      log(`streams go unrepaired until the healer is back: ${cause}`)
    this.failure = { cause, time: Date.now() }
  }
}

// The runtime's own logger prints nowhere by default, and stdout may carry a protocol.
export function log(message) {
  process.stderr.write(`dsh-trio-heal: ${message}\n`)
}
