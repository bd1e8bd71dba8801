package MasterHA::Process::Tree;
use v5.26;
use warnings;
use experimental 'signatures';

use Exporter 'import';
use MasterHA::Node::Clock   qw(wait_until);
use MasterHA::Node::Process qw(all_pids is_running process_identity process_status signal_process);

our @EXPORT_OK = qw(stop_tree);

# Ends a process of ours with all that it has started. Its children get no TERM: it may need them to put things back.
sub stop_tree ( $identity, $grace_seconds ) {
    my @tree = _tree_of($identity);
    signal_process( $identity, $_ ) for qw(TERM CONT);
    wait_until( $grace_seconds, sub () { !is_running($identity) } );
    signal_process( $_, 'KILL' ) for _tree_of($identity), @tree;
    return;
}

sub _tree_of ($identity) {
    return if !is_running($identity);
    my ( %children, @tree );
    for my $pid ( all_pids() ) {
        my $status = process_status($pid) or next;
        push @{ $children{ $status->{parent} } }, $pid;
    }
    my @pids = $identity->{pid};
    while ( my $pid = shift @pids ) {
        next if $pid == $$;
        push @tree, process_identity($pid) // ();
        push @pids, @{ $children{$pid} // [] };
    }
    return @tree;
}

1;
