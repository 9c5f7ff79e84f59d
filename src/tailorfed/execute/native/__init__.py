"""Compiles a traced step to machine code with LLVM. docs/architecture.md describes the stages."""
