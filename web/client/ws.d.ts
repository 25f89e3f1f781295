declare module "ws" {
  export const WebSocket: import("./socket.js").WebSocketClass;
}
