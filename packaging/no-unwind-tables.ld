/* A panic aborts and the symbols are stripped, so nothing reads the unwind tables of Rust code. glibc keeps its own. */
SECTIONS { /DISCARD/ : { *.rcgu.o(.eh_frame) } } INSERT AFTER .bss;
