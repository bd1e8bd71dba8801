package MasterHA::Operation::Rejoin::ForRebuild;
use MasterHA::Class;
extends 'MasterHA::Operation::Rejoin::Entry';

use MasterHA::Decision::BinlogReach qw(binlog_reach);
use MasterHA::Error                 qw(attempt error_code error_kind error_text fail);
use MasterHA::Operation::Rejoin;
use MasterHA::Operation::Rejoin::Channel;
use MasterHA::Operation::Rejoin::ErrantTransactions;
use MasterHA::Operation::Rejoin::Proof;
use MasterHA::Server::Layout;

# What a rebuild needs of a rejoin: beforehand the server's channel and its extra transactions, and afterwards the rejoin.

# More would crowd the work dir, where a failover needs room.
use constant MOST_BYTES => 256e6;

has _preparation => ( is => 'lazy', isa => 'MasterHA::Operation::Rejoin::Prepare', clearer => 1 );

sub channel_plan ($self) {
    return MasterHA::Operation::Rejoin::Channel->new( target => $self->_preparation->look )->plan;
}

# Returns { count, lines, path }, and the { doubt } if it may hold more than those.
sub extras ( $self, %how ) {
    my $target = $self->_preparation->look;
    my $errant = MasterHA::Operation::Rejoin::ErrantTransactions->new( target => $target, saves => $how{saves} );
    my $error  = attempt { MasterHA::Operation::Rejoin::Proof->new( target => $target, errant => $errant )->plan };
    my $doubt  = _doubt_in($error);
    $doubt //= _cause_of($error) if $error && !$errant->found && _may_hide_rows( $error, $target );
    $doubt //= _doubt_in( attempt { _own_writes( $target, $errant ) } ) if !$errant->found && !$target->uses_gtid;

    my $found = $errant->found // {};
    $doubt //= $found->{problem} // _doubt_in( attempt { _require_logs($target) } );
    $doubt //= 'no log holds them' if $errant->found && !$found->{count};
    return {
        %$found{qw(count path)},
        lines => $found->{count} ? $found->{lines}                                        : [],
        doubt => defined $doubt  ? "its extra transactions may not all be saved ($doubt)" : undef,
    };
}

sub run ( $self, %how ) {
    $self->_clear_preparation;
    my $rejoin =
        MasterHA::Operation::Rejoin->new( %how, ends_rebuild => 1, map { $_ => $self->$_ } qw(cluster config guard) );
    my $is_done = eval { $rejoin->run; 1 };
    $self->guard->master(undef);    # the rebuild goes on without the locks
    return $is_done ? 0 : die $@;
}

# The others come once the proof has looked for extra transactions, or where it has no means to.
sub _doubt_in ($error) {
    return undef
        if !$error || error_kind($error) =~ /\A(?:diverged|unplaced|hole)\z/ || error_code($error) eq 'too_far_behind';
    die $error if error_kind($error) eq 'bug';
    return _cause_of($error);
}

sub _cause_of ($error) {
    return error_text($error) =~ s/\A.*? (?:cannot rejoin|has diverged): |[.]\s(?:To rebuild it|It is still).*//gsr;
}

# The proof has failed without a log to show for it. A server with no tables has nothing to lose.
sub _may_hide_rows ( $error, $target ) {
    return error_kind($error) =~ /\A(?:diverged|unplaced)\z/
        && scalar( () = MasterHA::Server::Layout->new( map { $_ => $target->$_ } qw(server snapshot) )->tables );
}

# GTIDs outlive the binlogs that held their transactions, also on a server that replicates by position.
sub _require_logs ($target) {
    return if $target->uses_gtid || !$target->snapshot->has_binlog;
    my $purged =
        MasterHA::Operation::Rejoin::Channel->new( target => $target )
        ->gtid_proof->extra_among( $target->binlog->purged );
    return length $purged && fail("the binlogs that held $purged have been purged");
}

# Without GTIDs the proof looks only since the last change of master. But all that began on this server is extra, unless
# it was the master then.
sub _own_writes ( $target, $errant ) {
    return if !$target->snapshot->has_binlog;
    my ($end) = grep { $_ && binlog_reach( $_, $target->binlog->file_ends ) eq 'held' }
        map { $_->{commit}{tail_end} } reverse $target->lineage->moves_from( $target->id );
    my @which = ( $target->own_binlogs, written_by => { server_id => $target->snapshot->server_id, after => $end } );
    my $bytes = $errant->bytes(@which) or return;
    fail( sprintf 'it has written %.0f MB itself', $bytes / 1e6 ) if $bytes > MOST_BYTES;
    return $errant->report( 'it has taken writes of its own', @which );
}

sub _build__preparation ($self) {
    return $self->prepare( is_dry_run => 1 );
}

1;
