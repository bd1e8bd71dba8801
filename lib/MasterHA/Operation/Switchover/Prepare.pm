package MasterHA::Operation::Switchover::Prepare;
use MasterHA::Class;

use MasterHA::Cluster::Locks;
use MasterHA::Error                   qw(attempt fail);
use MasterHA::Operation::ChooseMaster qw(confirm_new_master);
use MasterHA::Operation::Switchover::Locks;
use MasterHA::Operation::Switchover::Members;
use MasterHA::Operation::Switchover::Preflight;
use MasterHA::Report::Topology qw(log_topology);
use MasterHA::State::Journal;
use Types::Standard qw(HasMethods HashRef Maybe);

# Gets a switchover to the point where it may change something: the questions, the locks, and either every refusal
# or the check of an open journal.

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster', required => 1, handles => ['log'] );

# The command's flags; requested is the id of the server that the operator named.
has options => ( is => 'ro',   isa => HashRef, required => 1 );
has prompt  => ( is => 'ro',   isa => Maybe [ HasMethods ['confirm'] ] );
has guard   => ( is => 'ro',   isa => 'MasterHA::Cluster::Locks', default => sub { MasterHA::Cluster::Locks->new } );
has locks   => ( is => 'lazy', isa => 'MasterHA::Operation::Switchover::Locks', handles => { leave => 'release' } );

sub _build_locks ($self) {
    return MasterHA::Operation::Switchover::Locks->new(
        may_pause_manager => $self->options->{pause_manager},
        map { $_ => $self->$_ } qw(cluster guard)
    );
}

# For --check_only. Returns 0 or dies.
sub check ($self) {
    $self->refuse_open_journal;
    my $preflight = $self->_first_look // return 0;
    $preflight->require_consent;
    $self->_ask_about_flush($preflight);
    $self->log->info( 'New master is ' . $preflight->successor->label );
    $self->log->info('The checks have passed. Nothing was changed (--check_only).');
    return 0;
}

# The Members of a new switchover, whose journal is not written yet; undef if there is nothing to do.
sub begin ($self) {
    my $preflight = $self->_first_look // return undef;
    $self->_ask($preflight) if $self->prompt;
    $self->_log_in_for_fence( $preflight->master );

    # The survey that counts is one taken under the locks.
    $self->locks->claim_cluster;
    $self->refuse_open_journal;
    $self->locks->hold( 0, grep { $_->is_connected } $self->_servers );
    $preflight = $self->preflight( is_for_real => 1 )->require_consent->log_warnings;
    return $self->draft($preflight)->hold_masters;
}

# The Members of an interrupted switchover, or undef if there is none.
sub resume ($self) {
    my $state = $self->cluster->state;
    return undef if !$state->mirror && !$self->_find_journal;
    $self->locks->claim_cluster;
    my $journal = $self->_find_journal;
    $self->leave if !$journal && $self->prompt;    # a manager must not stand aside while questions wait
    return undef if !$journal;
    $self->cluster->hooks->end_orphan;
    return $self->_members( $journal, $self->cluster->survey )->reclaim;
}

sub preflight ( $self, %how ) {
    return MasterHA::Operation::Switchover::Preflight->new(
        %how,
        topology => $self->cluster->survey,
        options  => { %{ $self->options } },
        map { $_ => $self->$_ } qw(cluster locks)
    );
}

sub draft ( $self, $preflight ) {
    return $self->_members( $preflight->draft_journal, $preflight->topology );
}

sub refuse_open_journal ($self) {
    my $journal = $self->_find_journal // return;
    fail(
        sprintf 'The switchover away from %s is unfinished (%s). Run its command again, which finishes or undoes it',
        $journal->get('old_master')->{label},
        $journal->path
    );
}

sub _find_journal ($self) {
    my $journal = MasterHA::State::Journal->find( $self->cluster->state ) // return undef;
    return $journal if $journal->operation eq 'switchover';
    return $journal->refuse;
}

sub _first_look ($self) {
    my $preflight = $self->preflight;
    log_topology( $self->log, $preflight->topology );
    return $preflight if !$preflight->is_moot;
    $self->log->warning( $preflight->moot_text );
    return undef;
}

# That login takes longer than all the checks.
sub _log_in_for_fence ( $self, $master ) {
    attempt { $self->cluster->host( $master->config )->open } if $master && $master->is_alive;
    return;
}

# People pipe their answers in, so the number and order of the questions must stay.
sub _ask ( $self, $preflight ) {
    my $old = $preflight->require_consent->master->config;
    $self->_ask_about_flush($preflight);
    my $chosen = confirm_new_master( $self->prompt, $self->cluster->config, $old, $preflight->successor->config );
    $self->options->{requested} = $chosen->id;
    return if defined $old->master_ip_online_change_script;
    return
        if $self->prompt->confirm( 'master_ip_online_change_script is not defined. '
            . ( defined $old->master_vip ? 'Only master_vip' : 'Nothing' )
            . ' will send the applications to the new master. Is it ok to proceed?' );
    fail( 'Stopped at your request', kind => 'declined' );
}

sub _ask_about_flush ( $self, $preflight ) {
    return if !$self->prompt || $self->options->{flush_tables} != 2;
    $self->options->{flush_tables} = $self->prompt->confirm_unless_declined(
        'It is better to execute FLUSH NO_WRITE_TO_BINLOG TABLES on the master before switching. Is it ok to execute on '
            . $preflight->master->label
            . '?' );
    return;
}

sub _servers ($self) {
    return map { $self->cluster->server($_) } $self->cluster->config->servers;
}

sub _members ( $self, $journal, $topology ) {
    return MasterHA::Operation::Switchover::Members->new(
        journal  => $journal,
        topology => $topology,
        map { $_ => $self->$_ } qw(cluster guard locks options)
    );
}

1;
