package MasterHA::Node::Fence::Check;
use v5.26;
use warnings;
use feature 'signatures';
no warnings 'experimental::signatures';

use Exporter 'import';

use MasterHA::Node::Fence::Launch      qw(build_of);
use MasterHA::Node::Fence::OptionFiles qw(is_same_file);
use MasterHA::Node::Fence::Servers     qw(other_servers);
use MasterHA::Node::Fence::Start;
use MasterHA::Node::Process qw(is_running why_blind);

our @EXPORT_OK = qw(fence_problems why_writable);

# Everything that would keep the file from fencing this instance, and this instance alone.
sub fence_problems ( $identity, $file ) {
    my @problems = ( $file->obstacle // (), why_blind() // (), _private_view( $identity, $file ) );
    my $start    = eval { _start( $identity, $identity->{launch}, $file->as_written ) }
        // return ( @problems, 'cannot tell how the server would start: ' . $@ =~ s/\n\z//r );
    return ( @problems, _not_read($file) ) if !$start->reads_fence && !$file->is_unread;

    my @overrides = ( $start->why_writable // (), $start->overrides );
    return @problems, ( map { $file->path . " would be overridden: $_" } @overrides ),
        $file->is_unread ? () : _other_readers( $identity, $file );
}

# Why a start of the instance, as in $launch, would take writes; undef if it would not.
sub why_writable ( $identity, $launch, $fence = undef ) {
    my $start = eval { _start( $identity, $launch, $fence ) } // return $@ =~ s/\n\z//r;
    return $start->why_writable;
}

sub _start ( $identity, $launch, $fence ) {
    return MasterHA::Node::Fence::Start->new( $identity->%{qw(build datadir)}, launch => $launch, fence => $fence );
}

sub _not_read ($file) {
    return
          'the server would not read '
        . $file->path
        . '; choose a name that ends in .cnf, in one of its !includedir directories';
}

sub _private_view ( $identity, $file ) {
    my $directory = $file->directory;
    return
           if !-d $directory
        || !is_running($identity)
        || is_same_file( $directory, "/proc/$identity->{pid}/root$directory" );
    return "the server sees another $directory than this login does";
}

sub _other_readers ( $identity, $file ) {
    my $directory = $file->directory;
    my @problems;
    for my $server ( grep { $_->{instance} ne 'same' && $_->{launch} } other_servers($identity) ) {
        my ( $pid, $launch ) = ( $server->{process}{pid}, $server->{launch} );
        push @problems, "uid $> cannot tell whether process $pid is a restart of this server"
            if $server->{instance} eq 'unsure' && !defined $launch->{program};
        next if -d "/proc/$pid/root" && !is_same_file( $directory, "/proc/$pid/root$directory" );
        my $build = eval { build_of( $pid, $launch ) } // $identity->{build};
        my $start =
            eval { MasterHA::Node::Fence::Start->new( launch => $launch, build => $build, fence => $file->as_written ) };
        next if !$start || !$start->reads_fence;
        push @problems, "another mysqld (process $pid) would read " . $file->path . ' too, and restart read-only';
    }
    return @problems;
}

1;
