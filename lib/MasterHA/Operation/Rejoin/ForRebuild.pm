package MasterHA::Operation::Rejoin::ForRebuild;
use MasterHA::Class;

use MasterHA::Decision::BinlogReach qw(binlog_reach);
use MasterHA::Error                 qw(attempt error_code error_kind error_text fail);
use MasterHA::Operation::Rejoin;
use MasterHA::Operation::Rejoin::Channel;
use MasterHA::Operation::Rejoin::ErrantTransactions;
use MasterHA::Operation::Rejoin::MasterGuard;
use MasterHA::Operation::Rejoin::Prepare;
use MasterHA::Operation::Rejoin::Proof;

# What a rebuild needs of a rejoin: beforehand the server's channel and its extra transactions, and afterwards the rejoin.

# More would crowd the work dir, where a failover needs room.
use constant MOST_BYTES => 256e6;

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster',        required => 1 );
has config  => ( is => 'ro', isa => 'MasterHA::Config::Server', required => 1 );
has guard => (
    is      => 'ro',
    isa     => 'MasterHA::Operation::Rejoin::MasterGuard',
    default => sub { MasterHA::Operation::Rejoin::MasterGuard->new }
);

has _opening => ( is => 'lazy', isa => 'MasterHA::Operation::Rejoin::Prepare', clearer => 1 );

sub channel_plan ($self) {
    return MasterHA::Operation::Rejoin::Channel->new( scene => $self->_opening->look )->plan;
}

# Returns { count, lines, path }, and the { doubt } if it may hold more than those.
sub extras ( $self, %how ) {
    my $scene  = $self->_opening->look;
    my $extras = MasterHA::Operation::Rejoin::ErrantTransactions->new( scene => $scene, saves => $how{saves} );
    my $doubt =
        _doubt_in( attempt { MasterHA::Operation::Rejoin::Proof->new( scene => $scene, extras => $extras )->route } );
    $doubt //= _doubt_in( attempt { _own_writes( $scene, $extras ) } ) if !$extras->found && !$scene->uses_gtid;

    my $found = $extras->found // {};
    $doubt //= $found->{problem};
    return {
        %$found{qw(count path)},
        lines => $found->{count} ? $found->{lines}                                        : [],
        doubt => defined $doubt  ? "its extra transactions may not all be saved ($doubt)" : undef,
    };
}

sub run ( $self, %how ) {
    $self->_clear_opening;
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
    return error_text($error) =~ s/\A.*? cannot rejoin: |[.] To rebuild it.*//gsr;
}

# Without GTIDs the proof looks only since the last change of master. But all that began on this server is extra, unless
# it was the master then.
sub _own_writes ( $scene, $extras ) {
    return if !$scene->snapshot->has_binlog;
    my ($end) = grep { $_ && binlog_reach( $_, $scene->binlog->file_ends ) eq 'held' }
        map { $_->{commit}{tail_end} } reverse $scene->lineage->moves_from( $scene->id );
    my @which = (
        $scene->binlogs_of( $scene->config ),
        written_by => { server_id => $scene->snapshot->server_id, after => $end }
    );
    my $bytes = $extras->bytes(@which) or return;
    fail( sprintf 'it has written %.0f MB itself', $bytes / 1e6 ) if $bytes > MOST_BYTES;
    return $extras->report( 'it has taken writes of its own', @which );
}

sub _build__opening ($self) {
    return MasterHA::Operation::Rejoin::Prepare->new(
        caller_cluster => $self->cluster,
        is_dry_run     => 1,
        map { $_ => $self->$_ } qw(config guard)
    );
}

1;
