#!/usr/bin/env perl
use v5.26;
use warnings;

use FindBin;
use lib map { "$FindBin::Bin/../../$_" } qw(lib node/lib t/lib);
use Test::More;

use MasterHA::Report::Log;
use POSIX       ();
use Test::Files qw(checkout run_program scratch read_file);

my $TIME = qr/\w{3} \w{3} [ \d]\d \d\d:\d\d:\d\d \d{4}/;
my $file = scratch('manager.log');
my $log  = MasterHA::Report::Log->new( file => $file );

# What the code adds to the log, which is rotated away first.
sub logged {
    my ($code) = @_;
    unlink $file;
    $code->();
    return read_file($file);
}

like logged( sub { $log->$_("caf\xC3\xA0 %s\n") for qw(debug info warning) } ),
    qr/\A$TIME - \[info\] caf\xC3\xA0 %s\n$TIME - \[warning\] caf\xC3\xA0 %s\n\z/, q{MHA's format, from the level up};
like logged( sub { $log->error('bad') } ), qr/\A$TIME - \[error\]\[\S*report_log\.t, ln\d+\] bad\n\z/,
    'an error names its source';

my $forged = 'Wed Mar 17 00:37:00 2021 - [info] Master is down!';
like logged( sub { $log->info("a\r\e[2K\n$forged") } ), qr/\] a\\x0D\\x1B\[2K\n    \Q$forged\E\n\z/,
    'text cannot forge a line';
is logged( sub { $log->raw("\nreport\n$forged") } ), "\nreport\n    $forged\n", 'nor can raw text';

$log->hide( 'repl', 'a$b c.d', undef );
like logged( sub { $log->info('replica said a$b c.d') } ), qr/\] replica said xxx\n/,
    'passwords are hidden, but not plain words';

my $text = logged(
    sub {
        my @pids = map {
            my $letter = $_;
            fork || do { $log->info( $letter x 9000 ) for 1 .. 50; POSIX::_exit(0) }
        } qw(a b c);
        waitpid $_, 0 for @pids;
    }
);
is scalar( () = $text =~ /^$TIME - \[info\] (?:a{9000}|b{9000}|c{9000})$/mg ), 150, q{children's lines do not mix};

{
    my $link = scratch('full.log');
    symlink '/dev/full', $link or die $!;
    my $full = MasterHA::Report::Log->new( file => $link );
    open my $capture, '>', \my $stderr or die $!;
    local *STDERR = $capture;
    $full->info($_) for qw(one two);
    like $stderr, qr/\A.*No space left.*\n.*\] one\n.*\] two\n\z/,
        'a full disk sends lines to stderr, and says so once';
    is $full->handle, undef, 'and hooks too';
    unlink $link;
    $full->info('three');
    like read_file($link), qr/\] three\n\z/, 'until the file works again';
}

if ( -x '/usr/bin/script' ) {
    my $perl = join q{ }, $^X, ( map { '-I' . checkout($_) } qw(lib node/lib) ), '-MMasterHA::Report::Log';
    like run_program( q{}, '/usr/bin/script', '-qec', "$perl -e 'MasterHA::Report::Log->new->error(1)'", '/dev/null' )
        ->{out},
        qr/\A$TIME - \[error\] 1\r\n\z/, 'a terminal gets no file name';
}

done_testing;
