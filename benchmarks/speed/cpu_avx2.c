/* Hides every instruction set above AVX2 from this process, so that each library in it chooses its AVX2 kernels.
 *
 * With CPUID faulting on (see arch_prctl(2)), the instruction raises SIGSEGV, and the handler answers in its place.
 * New threads inherit the setting. The bits are those of CPUID's leaf 7 in Intel's Software Developer's Manual.
 */
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#define AVX512_EBX 0xDC230000u /* F, DQ, IFMA, PF, ER, CD, BW, VL */
#define AVX512_ECX 0x00005842u /* VBMI, VBMI2, VNNI, BITALG, VPOPCNTDQ */
#define AVX512_AND_AMX_EDX 0x03C0010Cu /* 4VNNIW, 4FMAPS, VP2INTERSECT, FP16, and AMX's BF16, TILE and INT8 */

static void answer(int number, siginfo_t *info, void *context) {
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], a, b, c, d;
    if (info->si_code != SI_KERNEL || memcmp((void *)registers[REG_RIP], "\x0f\xa2", 2)) {
        signal(number, SIG_DFL); /* a real fault */
        raise(number);
        return;
    }
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 1);
    __cpuid_count(leaf, subleaf, a, b, c, d);
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0);
    if (leaf == 7 && subleaf == 0)
        b &= ~AVX512_EBX, c &= ~AVX512_ECX, d &= ~AVX512_AND_AMX_EDX;
    if (leaf == 7 && subleaf == 1) /* AVX-VNNI, AVX-512 BF16, AVX10 and their like */
        a = b = c = d = 0;
    registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
    registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void start(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = answer, .sa_flags = SA_SIGINFO}, NULL);
    syscall(SYS_arch_prctl, ARCH_SET_CPUID, 0);
}
