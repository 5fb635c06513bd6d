export function installRequests(_ctx, _peer, _config) {}
