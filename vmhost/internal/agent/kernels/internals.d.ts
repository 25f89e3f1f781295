// The parser that Node has for its own prompt, and shows under --expose-internals.

declare module "internal/deps/acorn/acorn/dist/acorn" {
  export * from "acorn";
}

declare module "internal/deps/acorn/acorn-walk/dist/walk" {
  import type { AnyNode, VariableDeclaration } from "acorn";

  export function full(root: AnyNode, visit: (node: AnyNode) => void): void;
  export function ancestor(
    root: AnyNode,
    visitors: { VariableDeclaration(node: VariableDeclaration, ancestors: AnyNode[]): void },
  ): void;
}
