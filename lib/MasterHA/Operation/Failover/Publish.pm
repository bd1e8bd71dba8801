package MasterHA::Operation::Failover::Publish;
use MasterHA::Class;

use MasterHA::Config::Editor;    # now, since an upgrade may have replaced it by the time of a failover
use MasterHA::Error qw(attempt best_effort);
use MasterHA::Report::Failover;
use MasterHA::Report::Move        qw(move_details);
use MasterHA::State::MasterRecord qw(forget_record load_record);
use Types::Standard               qw(Bool CodeRef HashRef Maybe);

# Makes the end of a failover known: markers, the report and its hooks, the config, the history.
# It works from the journal alone, so a rerun can repeat it.

has cluster => ( is => 'ro', isa => 'MasterHA::Cluster',        required => 1, handles => ['log'] );
has journal => ( is => 'ro', isa => 'MasterHA::State::Journal', required => 1 );
has markers => ( is => 'ro', isa => 'MasterHA::State::Markers', required => 1 );
has options => ( is => 'ro', isa => HashRef, required => 1 );

# Runs report_script without waiting for it. Takes the hook's call, and the failover's error or undef.
# Returns false if that has been reported before.
has on_report => ( is => 'ro', isa => Maybe [CodeRef] );

has has_published_failure => ( is => 'rwp', isa => Bool, default => 0 );

# The failover has happened, whatever becomes of the paperwork.
sub publish_success ($self) {
    my ( $journal, $outcome ) = ( $self->journal, $self->journal->get('outcome') );
    $self->mark_complete;
    best_effort { $self->_forget_old_master } $self->log;

    # Before the report: its hook may read the config, and wrappers read the log's last line.
    best_effort { $self->cluster->remove_from_config( $journal->get('old_master') ) } $self->log
        if $self->options->{remove_dead_master_conf} && !$outcome->{exit_code};
    $self->_report( failover_completed => $outcome );
    best_effort { $journal->close } $self->log;
    return $outcome->{exit_code};
}

sub mark_complete ($self) {
    return best_effort { $self->markers->clear('error'); $self->markers->set('complete') } $self->log;
}

# A refusal that has been undone stands in the way of no later failover. A manager that has been overtaken leaves
# the mirror to its successor.
sub publish_failure ( $self, $outcome, %how ) {
    my $mirror = $self->cluster->state->mirror;
    $self->_set_has_published_failure(1);
    best_effort { $self->markers->set('error') } $self->log if !$how{is_refusal};
    $mirror->write_behind                                   if $mirror && !$how{is_overtaken};
    return $self->_report( $how{is_refusal} ? 'failover_refused' : 'failover_failed', $outcome );
}

# Of a journal from Failover::Refusal.
sub publish_refusal ($self) {
    return $self->_report( failover_refused => { %{ $self->journal->get('outcome') }, facts => { refused => 1 } } );
}

sub _report ( $self, $event, $outcome ) {
    my ( $cluster, $journal ) = ( $self->cluster, $self->journal );
    my $report = MasterHA::Report::Failover->new(
        config   => $cluster->config,
        journal  => $journal->data,
        outcome  => $outcome,
        log_file => $self->log->file,
    );
    $self->log->info( $report->last_line ) if $outcome->{exit_code} != 1;
    $self->log->raw( $report->text )       if !$outcome->{is_refused};

    my $master = $self->_old_master;
    my %call   = (
        master     => $master,
        new_master => $outcome->{is_promoted}
        ? $cluster->server_config( $journal->get('commit')->{new_master}{id} )
        : undef,
        replicas => [
            map  { $cluster->server_config( $_->{id} )            // () }
            grep { !defined $_->{error} } @{ $outcome->{replicas} // [] }
        ],
        subject => $report->subject,
        body    => $report->body,
        facts   => $outcome->{facts},
    );
    return if $master && $self->on_report && !$self->on_report->( \%call, $outcome->{error} );
    $cluster->announce(
        $event,
        move_details( { %{ $journal->data }, outcome => $outcome } ),
        text   => $report->summary,
        report => $report->body
    );
    return if !$master || $self->on_report;
    my $result = $cluster->hooks->report(%call);
    $self->log->error( 'report_script ' . $result->text ) if $result && !$result->is_ok;
    return;
}

# The new master's record has usually taken its place.
sub _forget_old_master ($self) {
    my $state = $self->cluster->state;
    return %{ load_record( $state, $self->journal->get('old_master')->{id} ) } && forget_record($state);
}

# A rerun may find its section set aside already.
sub _old_master ($self) {
    my ( $config, $id ) = ( $self->cluster->config, $self->journal->get('old_master')->{id} );
    my $master = $self->cluster->server_config($id);
    return $master if $master;
    attempt {
        my $whole = ref($config)
            ->load( conf => $config->path, with_removed => 1, map { $_ => $config->$_ } qw(global_conf overrides) );
        ($master) = grep { $_->id eq $id } $whole->resolve->servers;
    };
    return $master;
}

1;
