// Reading along with a response, without changing it or its pace.

const MAX_LINE = 1 << 20

/** `response`, whose lines also go to `onLine`. `rest()` gives what has no line end yet. */
export function watchLines(response, onLine) {
  const reader = response.body.getReader()
  const decoder = new TextDecoder()
  let partial = ''
  async function pull(controller) {
    const { done, value } = await reader.read()
    if (done) return controller.close()
    const lines = decoder.decode(value, { stream: true }).split('\n')
    lines[0] = partial + lines[0]
    partial = lines.pop()
    if (partial.length > MAX_LINE) partial = ''
    lines.forEach(onLine)
    controller.enqueue(value)
  }
  const source = { pull, cancel: (reason) => reader.cancel(reason) }
  const watched = new Response(new ReadableStream(source, { highWaterMark: 0 }), response)
  Object.defineProperty(watched, 'url', { value: response.url })
  return { watched, rest: () => partial }
}

/** The event on a line, or nothing if the line was cut short or holds none. */
export function eventOn(line) {
  try {
    return JSON.parse(line.replace(/^data:/, ''))
  } catch {
    return undefined
  }
}
