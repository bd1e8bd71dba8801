package MasterHA::Node::Detach;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';
use MasterHA::Node::Spawn qw(spawn);

our @EXPORT_OK = qw(detach);

use constant START_SECONDS => 30;

# Runs $work in a process that outlives ours and our SSH session, and that keeps only the handles in $keep.
# $work calls its argument once it is under way, and then we return; if it dies before that, so do we.
sub detach ( $title, $keep, $work ) {
    pipe my $answer, my $report or die "cannot make a pipe: $!\n";
    my %signals =
        ( HUP => 'IGNORE', PIPE => 'IGNORE', map { $_ => 'DEFAULT' } qw(INT TERM QUIT ALRM CHLD __DIE__ __WARN__) );
    my %how   = ( leads => 'group', signals => \%signals, keeps => [ map { fileno $_ } $report, @$keep ] );
    my $start = sub () {
        spawn( sub () { _run( $title, $report, $work ) }, %how ) ? 0 : 1;
    };
    my $child = spawn( $start, leads => 'session' ) // die "cannot fork: $!\n";
    close $report or die "cannot close a pipe: $!\n";
    waitpid $child, 0;

    my $readable = q{};
    vec( $readable, fileno $answer, 1 ) = 1;
    select( $readable, undef, undef, START_SECONDS ) > 0 or die "$title did not start in ${\START_SECONDS} s\n";
    sysread $answer, my $word, 4096;
    return if ( $word // q{} ) eq "\0";
    die $word || "$title died while starting\n";
}

sub _run ( $title, $report, $work ) {
    local $0 = $title;
    umask oct 77;
    return 0 if eval {
        $work->( sub () { syswrite $report, "\0"; undef $report } );
        1;
    };
    syswrite $report, $@ if $report;
    return 1;
}

1;
