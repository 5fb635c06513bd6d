// Content blocks from the client, in the form that a session stores.

import { unsupported } from './errors.mjs'

/** Move each image's data into the runtime's attachment store. */
export async function admit(ctx, blocks) {
  const images = blocks.filter(({ type }) => type === 'image')
  if (!images.length) return blocks
  const store = ctx.get('attachments')
  if (!store) throw unsupported('this runtime has no store for images')
  const { admitEncodedImages } = await ctx.loader.import('@deepseek-ai/dsh-attachment')
  const encoded = images.map(({ data, mimeType }) => ({ data, mediaType: mimeType }))
  const stored = [...(await admitEncodedImages(store, encoded))]
  return blocks.map((block) =>
    block.type === 'image' ? { type: 'image', attachment: stored.shift() } : block,
  )
}
