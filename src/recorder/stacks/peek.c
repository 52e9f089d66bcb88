#include "recorder/stacks/peek.h"

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum { PAGE_BYTES = 4096, MOST_PIECES = 33 };

size_t tkn_peek_some(uintptr_t address, void *to, size_t bytes)
{
    /* process_vm_readv reads each iovec whole or not at all, so none may cross a page. */
    struct iovec whole = {to, bytes}, parts[MOST_PIECES];
    unsigned long count = 0;
    for (; bytes > 0 && count < MOST_PIECES; count++) {
        const size_t in_page = PAGE_BYTES - address % PAGE_BYTES;
        parts[count] = (struct iovec){(void *)address, in_page < bytes ? in_page : bytes};
        address += parts[count].iov_len;
        bytes -= parts[count].iov_len;
    }
    /* Not libc's wrapper, which a sanitizer in the program would check. */
    const long got = syscall(SYS_process_vm_readv, getpid(), &whole, 1UL, parts, count, 0UL);
    return got > 0 ? (size_t)got : 0;
}

uintptr_t tkn_peek_word(uintptr_t address)
{
    uintptr_t word = 0;
    return address && tkn_peek(address, &word, sizeof word) ? word : 0;
}
