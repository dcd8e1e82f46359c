// Uses each form of NVTX's ranges and marks, and checks what they return.

#include <assert.h>
#include <errno.h>
#include <nvtx3/nvToolsExt.h>
#include <pthread.h>

static nvtxEventAttributes_t *saying(int type, const void *message) {
    static nvtxEventAttributes_t attributes = {NVTX_VERSION, NVTX_EVENT_ATTRIB_STRUCT_SIZE};
    attributes.messageType = type, attributes.message.ascii = message;
    return &attributes;
}

static nvtxEventAttributes_t *plain(const char *message) {
    return saying(NVTX_MESSAGE_TYPE_ASCII, message);
}

static void *end_range(void *range) {
    assert(nvtxRangePop() < 0);
    nvtxRangeEnd(*(nvtxRangeId_t *)range);
    return NULL;
}

int main(void) {
    assert(nvtxRangePushA("outer") == 0);
    errno = EDOM;
    assert(nvtxRangePushW(L"wide \u00e9") == 1);
    assert(nvtxRangePushEx(plain("inner")) == 2);
    assert(nvtxRangePop() == 2 && nvtxRangePop() == 1 && errno == EDOM);

    nvtxRangeId_t range = nvtxRangeStartA("across threads");
    pthread_t thread;
    pthread_create(&thread, NULL, end_range, &range);
    pthread_join(thread, NULL);
    nvtxRangeEnd(nvtxRangeStartW(L"started wide"));
    nvtxRangeEnd(nvtxRangeStartEx(NULL));

    // Each domain has its own stack, so this one's range outlasts "outer".
    nvtxDomainHandle_t io = nvtxDomainCreateA("io");
    nvtxStringHandle_t read = nvtxDomainRegisterStringA(io, "read");
    assert(nvtxDomainRangePushEx(io, saying(NVTX_MESSAGE_TYPE_REGISTERED, read)) == 0);
    assert(nvtxRangePop() == 0 && nvtxRangePop() < 0);
    assert(nvtxDomainRangePop(nvtxDomainCreateW(L"io")) == 0);
    nvtxStringHandle_t write = nvtxDomainRegisterStringW(io, L"write");
    nvtxDomainRangeEnd(io, nvtxDomainRangeStartEx(io, saying(NVTX_MESSAGE_TYPE_REGISTERED, write)));

    nvtxDomainHandle_t nccl = nvtxDomainCreateA("NCCL");
    nvtxDomainRangePushEx(nccl, plain("ncclAllReduce"));
    nvtxDomainRangePop(nccl);
    nvtxDomainMarkEx(nccl, plain("ncclGroupEnd"));

    nvtxMarkA("tick");
    nvtxMarkW(L"tick");
    nvtxMarkEx(saying(NVTX_MESSAGE_TYPE_UNICODE, L"tick"));
    nvtxDomainMarkEx(io, plain("tock"));
    nvtxDomainDestroy(io);
}
