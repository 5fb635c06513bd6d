export function installGuard(_ctx, _peer, _config) {}
