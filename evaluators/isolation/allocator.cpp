// Preloaded into every timed process: a tensor's memory is that of the last tensor of its size to be freed.
//
// Before 2.38, glibc cannot put an aligned block where one of the same size has just been. A loop then wanders
// over new pages, or among several buffers, by the luck of the heap: the same call took 90 us in one process and
// 200 to 4,000 us in the next. With this, all sides get the best case.
#include <malloc.h>

namespace {

constexpr size_t LARGE = 8 << 10, ALIGNMENT = 64, SLACK = 256, MOST_BYTES = size_t(1) << 30;
constexpr int MOST_BLOCKS = 96;

struct Block { void* address; size_t size; };
Block blocks[MOST_BLOCKS];  // Freed ones, the latest last.
int count;
size_t bytes;
bool busy;

struct Lock {
    Lock() { while (__atomic_test_and_set(&busy, __ATOMIC_ACQUIRE)) {} }
    ~Lock() { __atomic_clear(&busy, __ATOMIC_RELEASE); }
};

void* take(int i) {
    Block block = blocks[i];
    for (count--; i < count; i++) blocks[i] = blocks[i + 1];
    bytes -= block.size;
    return block.address;
}

}  // namespace

void* glibc_memalign(size_t, size_t) noexcept asm("__libc_memalign");
void glibc_free(void*) noexcept asm("__libc_free");
int allocate(void**, size_t, size_t) noexcept asm("posix_memalign");
void release(void*) noexcept asm("free");

int allocate(void** result, size_t alignment, size_t size) noexcept {
    if (size >= LARGE && alignment <= ALIGNMENT) {
        Lock lock;
        for (int i = count - 1; i >= 0; i--)
            if (blocks[i].size >= size && blocks[i].size < size + SLACK) return *result = take(i), 0;
    }
    *result = glibc_memalign(alignment, size);
    return *result ? 0 : 12;  // ENOMEM
}

void release(void* address) noexcept {
    size_t size = size_t(address) % ALIGNMENT ? 0 : malloc_usable_size(address);
    if (size < LARGE || size > MOST_BYTES) return glibc_free(address);
    Lock lock;
    while (count == MOST_BLOCKS || bytes + size > MOST_BYTES) glibc_free(take(0));
    blocks[count++] = {address, size};
    bytes += size;
}
