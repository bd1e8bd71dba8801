package MasterHA::Command::CheckRepl;
use MasterHA::Class;
extends 'MasterHA::Command::Monitoring';

use List::Util qw(none);
use MasterHA::Check;
use MasterHA::Check::Remedies;
use MasterHA::Decision::Finding qw(finding);
use MasterHA::Decision::LeaseHealth;
use MasterHA::Error qw(attempt error_kind error_text);
use MasterHA::Report::Findings;
use MasterHA::Report::Log;
use MasterHA::Report::Rehearsal;
use MasterHA::Report::Topology qw(log_checkup);
use POSIX                      qw(isatty);

# masterha_check_repl

sub flags ($self) {
    return { $self->config_flags, $self->monitor_flags };
}

sub new_flags ($self) {
    return { 'format=s' => 'text', strict => 0, ignore_last_failover => 0, 'last_failover_minute=i' => 480 };
}

sub logs_to_file ($self) {
    return 0;
}

# Log lines are for files, pipes and the scripts behind them. A person gets the same from the report.
sub shows_log ($self) {
    return !isatty(2);
}

sub has_colour ($self) {
    return isatty(1) && !length $ENV{NO_COLOR} ? 1 : 0;
}

sub run ($self) {
    my $report;
    my $error = attempt { $report = $self->rehearse };
    return $self->_report_failure($error) if $error;

    log_checkup( $self->log, $report->checkup ) if $self->shows_log;
    my $is_ok = none { $_->is_error || $self->flag('strict') && $_->severity eq 'warning' } $report->findings;
    return $self->_conclude( $is_ok, $report );
}

sub rehearse ( $self, @other_findings ) {
    my $checkup =
        MasterHA::Check->new( cluster => $self->cluster, markers => $self->markers, rules => $self->health_rules(1) )
        ->run;
    return MasterHA::Report::Rehearsal->new(
        checkup        => $checkup,
        remedies       => MasterHA::Check::Remedies->new( config => $self->config, topology => $checkup->topology ),
        other_findings => [
            @other_findings,
            ( map { finding( warning => 'config', undef, $_, 'Check the config' ) } $self->config->warnings ),
            MasterHA::Decision::LeaseHealth->new( hosts => $checkup->hosts )->leftovers
        ],
        has_colour => $self->has_colour
    );
}

# What is left for a log that is not shown are our own bugs.
around _build_log => sub ( $build, $self ) {
    return $self->$build if $self->shows_log;
    my $log = MasterHA::Report::Log->new( level => 'error' );
    attempt { $log->hide( $self->unresolved_config->passwords ) };
    return $log;
};

sub _report_failure ( $self, $error ) {
    die $error                              if error_kind($error) eq 'usage';
    $self->log->error( error_text($error) ) if $self->shows_log;
    my $code = error_kind($error) eq 'config' ? 'config' : 'check_failed';
    return $self->_conclude( 0, undef, finding( error => $code, undef, error_text($error), 'Correct that' ) );
}

sub _conclude ( $self, $is_ok, $report, @failure ) {
    my $code = $is_ok ? 0 : 1;
    $self->log->info("Got exit code $code (Not master dead).");
    if ( !$self->prints_json ) {
        my $shown = $report
            // MasterHA::Report::Findings->new( findings => \@failure, has_colour => $self->has_colour );
        say $self->shows_log ? "\n" : q{}, $shown->text, "\nMySQL Replication Health is ", $is_ok ? 'OK.' : 'NOT OK!';
        return $code;
    }
    my %data =
        $report
        ? ( %{ $report->data }, app => $self->config->app )
        : (
        servers  => [],
        findings => [ map { +{ %{ $_->as_hash }, paste => [] } } @failure ],
        map { $_ => undef } qw(app gtid_mode master if_master_died)
        );
    $self->print_json( { %data, ok => $is_ok ? \1 : \0 } );
    return $code;
}

1;
