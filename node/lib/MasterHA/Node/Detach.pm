package MasterHA::Node::Detach;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use POSIX ();

our @EXPORT_OK = qw(detach);

use constant START_SECONDS => 30;

# Runs $work in a process that outlives ours and our SSH session, and that keeps only the handles in $keep.
# $work calls its argument once it is under way, and then we return; if it dies before that, so do we.
sub detach ( $title, $keep, $work ) {
    pipe my $answer, my $report or die "cannot make a pipe: $!\n";
    my $child = fork // die "cannot fork: $!\n";
    if ( !$child ) {
        POSIX::setsid();
        my $grandchild = fork;
        _run( $title, $keep, $report, $work ) if defined $grandchild && !$grandchild;
        POSIX::_exit(0);
    }
    close $report or die "cannot close a pipe: $!\n";
    waitpid $child, 0;

    my $readable = q{};
    vec( $readable, fileno $answer, 1 ) = 1;
    select( $readable, undef, undef, START_SECONDS ) > 0 or die "$title did not start in ${\START_SECONDS} s\n";
    sysread $answer, my $word, 4096;
    return if ( $word // q{} ) eq "\0";
    die $word || "$title died while starting\n";
}

sub _run ( $title, $keep, $report, $work ) {
    local $0                                                 = $title;
    local @SIG{qw(HUP PIPE)}                                 = ('IGNORE') x 2;
    local @SIG{qw(INT TERM QUIT ALRM CHLD __DIE__ __WARN__)} = ('DEFAULT') x 7;
    my $done = eval {
        POSIX::setpgid( 0, 0 );
        umask oct 77;
        _let_go_of_all_but( $report, @$keep );
        $work->( sub () { syswrite $report, "\0"; undef $report } );
        1;
    };
    syswrite $report, $@ if !$done && $report;
    POSIX::_exit( $done ? 0 : 1 );
}

# Perl still has handles on these descriptors, so their numbers must stay taken.
sub _let_go_of_all_but (@handles) {
    open my $null, '+<', '/dev/null' or die "cannot open /dev/null: $!\n";
    my %keep = map { fileno $_ => 1 } $null, @handles;
    opendir my $listing, '/proc/self/fd' or die "cannot list /proc/self/fd: $!\n";
    my @descriptors = grep { /\A\d+\z/ && !$keep{$_} } readdir $listing;
    closedir $listing;
    POSIX::dup2( fileno $null, $_ ) for grep { -l "/proc/self/fd/$_" } @descriptors;
    return;
}

1;
