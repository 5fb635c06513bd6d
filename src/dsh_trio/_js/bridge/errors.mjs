// The errors that a client tells apart. All share one code, so their text is the contract.

export const invalid = (text) => new Error(`invalid: ${text}`)
export const unsupported = (text) => new Error(`unsupported: ${text}`)
export const notFound = (id) => new Error(`session "${id}" not found`)
export const busy = (id) => new Error(`session "${id}" is already owned by an active write handle`)
