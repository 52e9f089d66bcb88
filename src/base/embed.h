#pragma once

/* Defines `symbol` as the bytes of a file under src/, with a NUL after them. */
#define TKN_EMBED(symbol, path)                                                       \
    __asm__(".pushsection .rodata\n.hidden " #symbol "\n.globl " #symbol "\n" #symbol \
            ":\n.incbin \"" path "\"\n.byte 0\n.popsection");                         \
    extern const char symbol[]

/* Put between two paths, it embeds the files one after the other. */
#define TKN_EMBED_THEN "\"\n.incbin \""
