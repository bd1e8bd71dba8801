package MasterHA::Command::CheckRepl;
use MasterHA::Class;
extends 'MasterHA::Command::Monitoring';

use MasterHA::Decision::Finding qw(finding);
use MasterHA::Error             qw(attempt error_kind error_text);
use MasterHA::Operation::Checkup;
use MasterHA::Report::Rehearsal;
use MasterHA::Report::Topology qw(log_checkup);
use POSIX                      qw(isatty);

# masterha_check_repl

sub flags ($self) {
    return { $self->config_flags, $self->monitor_flags };
}

sub new_flags ($self) {
    return { 'format=s' => 'text', strict => 0 };
}

sub logs_to_file ($self) {
    return 0;
}

sub prints_json ($self) {
    return $self->flag('format') eq 'json';
}

sub run ($self) {
    $self->usage_error('--format takes text or json.') if $self->flag('format') !~ /\A(?:text|json)\z/;
    my $checkup;
    my $error = attempt {
        $checkup = MasterHA::Operation::Checkup->new(
            cluster => $self->cluster,
            markers => $self->markers,
            rules   => $self->health_rules(1)
        )->run;
    };
    return $self->_report_failure($error) if $error;

    log_checkup( $self->log, $checkup );
    my $has_warnings = $self->config->warnings || grep { $_->severity eq 'warning' } @{ $checkup->findings };
    my $is_ok        = !$checkup->errors && !( $self->flag('strict') && $has_warnings );
    my $report       = MasterHA::Report::Rehearsal->new(
        checkup    => $checkup,
        has_colour => isatty(1) && !length $ENV{NO_COLOR} ? 1 : 0
    );
    print "\n", $report->text if !$self->prints_json;
    return $self->_conclude( $is_ok, $self->prints_json ? ( %{ $report->data }, app => $self->config->app ) : () );
}

sub _report_failure ( $self, $error ) {
    die $error if error_kind($error) eq 'usage';
    $self->log->error( error_text($error) );
    return $self->_conclude( 0,
        findings => [ finding( error => 'config', undef, error_text($error), 'Correct that' )->as_hash ] );
}

sub _conclude ( $self, $is_ok, %data ) {
    $self->log->info( 'Got exit code ' . ( $is_ok ? 0 : 1 ) . ' (Not master dead).' );
    if ( $self->prints_json ) { $self->print_json( { %data, ok => $is_ok ? \1 : \0 } ) }
    else                      { say "\nMySQL Replication Health is ", $is_ok ? 'OK.' : 'NOT OK!' }
    return $is_ok ? 0 : 1;
}

1;
