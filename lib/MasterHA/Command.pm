package MasterHA::Command;
use MasterHA::Class;

# The base of every manager command: a command line in, an exit code out. A subclass gives flags() and run().

use Encode ();
use IO::Handle;
use MasterHA;
use MasterHA::Command::Options;
use MasterHA::Error          qw(error_exit_code error_kind error_text fail);
use MasterHA::Report::Fields qw(as_text);
use Types::Standard          qw(ArrayRef Bool Str);

has _arguments => ( is => 'ro',   isa => ArrayRef [Str], init_arg => 'arguments', default => sub { [] } );
has options    => ( is => 'lazy', isa => 'MasterHA::Command::Options' );
has config     => ( is => 'lazy', isa => 'MasterHA::Config' );
has log        => ( is => 'lazy', isa => 'MasterHA::Report::Log' );

# One of MHA's commands, and not run by masterha_ctl.
has is_like_mha => ( is => 'ro', isa => Bool, default => 1 );

# [ config ] or [ undef, error ]: the log needs the config too, and init_conf_load_script should run only once.
has _loaded => ( is => 'lazy', isa => ArrayRef );

sub main ( $class, @arguments ) {
    return $class->new( arguments => \@arguments )->execute;
}

sub execute ($self) {
    STDOUT->autoflush(1);
    my $exit_code;
    return $exit_code if eval { $exit_code = $self->_start; 1 };

    my $error = $@;
    my $kind  = error_kind($error);
    if    ( $kind eq 'usage' ) { print {*STDERR} error_text($error), "\nSee '", $self->name, " --help'.\n" }
    elsif ( !eval { $self->report_error( error_text($error) ); 1 } ) {
        print {*STDERR} error_text($error), "\n";
    }
    return error_exit_code($error);
}

# MHA's flags and ours, each as { Getopt spec => default }. Ours never take an abbreviation away from MHA's.
sub flags     ($self) { return {} }
sub new_flags ($self) { return {} }

# What to do about an unknown flag, a malformed value or a stray word: 'warn' or 'refuse'.
sub unknown_flags ($self) { return 'warn' }

# How many words it takes that are no flags.
sub word_limit ($self) { return 0 }

sub has_log      ($self) { return 1 }
sub logs_to_file ($self) { return 1 }

sub config_flags ( $ = undef ) {
    return map { $_ => undef } 'conf=s', 'global_conf=s', 'workdir|manager_workdir=s', 'log_output|manager_log=s';
}

sub name       ($self)          { return $0 =~ s{.*/}{}sr }
sub arguments  ($self)          { return $self->_arguments->@* }
sub flag       ( $self, $name ) { return $self->options->value($name) }
sub flag_given ( $self, $name ) { return $self->options->is_given($name) }

sub usage_error ( $self, $text ) {
    fail( $text, kind => 'usage' );
}

# The config as it is written: no name resolved, nothing logged.
sub unresolved_config ($self) {
    my ( $config, $error ) = $self->_loaded->@*;
    return $config // die $error;
}

# Whoever started the command should see why it ended, even when the log is a file.
sub report_error ( $self, $text ) {
    if ( $self->has_log ) {
        $self->log->error($text);
        return if $self->log->is_on_stderr;
        $text = $self->log->masked($text);
    }
    print {*STDERR} "$text\n";
    return;
}

sub prints_json ($self) {
    return lc( $self->_flag_if_declared('format') // q{} ) eq 'json' ? 1 : 0;
}

# Sorted JSON. Our strings are bytes.
sub print_json ( $self, $data ) {
    require JSON::PP;
    print Encode::encode( 'UTF-8', as_text( JSON::PP->new->canonical->pretty->encode($data) ) );
    return;
}

# Of a dry run. Returns the exit code.
sub print_plan ( $self, $plan ) {
    print $plan->text;
    return $plan->is_refused ? 1 : 0;
}

# Calls $code with the signal's name. A forked child dies of the signal instead of running its parent's clean-up.
sub on_stop_signal ( $self, $code ) {
    my $owner = $$;
    ## no critic (RequireLocalizedPunctuationVars)
    for my $name (qw(INT HUP QUIT TERM)) {
        next if $name eq 'HUP' && ( $SIG{HUP} // '' ) eq 'IGNORE';
        $SIG{$name} = sub (@) {
            return $code->($name) if $$ == $owner;
            $SIG{$name} = 'DEFAULT';
            kill $name => $$;
        };
    }
    return;
}

sub _start ($self) {
    return $self->_print_help if $self->flag('help');
    if ( $self->flag('version') ) {
        say $self->name, " version $MasterHA::VERSION.";
        return 0;
    }
    my @problems = $self->options->problems->@*;
    my @errors   = ( $self->options->errors->@*, $self->unknown_flags eq 'refuse' ? @problems : () );
    $self->usage_error( join "\n", @errors ) if @errors;
    $self->usage_error('--format must be text or json.')
        if ( $self->_flag_if_declared('format') // 'text' ) !~ /\A(?:text|json)\z/i;
    print {*STDERR} $self->name, ": warning: $_ Ignored.\n" for @problems;

    # A reader that has gone away must not end a failover.
    local $SIG{PIPE} = 'IGNORE';
    return $self->run;
}

# Not through Pod::Usage's full mode, which needs perldoc: Debian installs Perl without it.
sub _print_help ($self) {
    require Pod::Text;
    my $formatter = Pod::Text->new( width => 100 );
    $formatter->output_fh( \*STDOUT );
    $formatter->parse_file($0);
    return 0;
}

sub _build_options ($self) {
    my %flags = ( help => 0, version => 0, $self->flags->%* );
    return MasterHA::Command::Options->new( flags => \%flags, map { $_ => $self->$_ } qw(new_flags word_limit) )
        ->parse( $self->arguments );
}

sub _flag_if_declared ( $self, $name ) {
    return $self->options->has_flag($name) ? $self->flag($name) : undef;
}

sub load_config ( $self, $path ) {
    require MasterHA::Config;
    return MasterHA::Config->load(
        conf        => $path,
        global_conf => $self->_flag_if_declared('global_conf'),
        overrides   => { map { $_ => $self->_flag_if_declared($_) } qw(manager_workdir manager_log) },
    );
}

sub _build__loaded ($self) {
    my $config = eval {
        $self->load_config( $self->_flag_if_declared('conf') // $self->usage_error('--conf=FILE is required.') );
    };
    return [ $config, $@ ];
}

sub _build_config ($self) {
    my $config = $self->unresolved_config->resolve;
    $self->log->warning($_) for $config->warnings;
    return $config;
}

sub _build_log ($self) {
    require MasterHA::Report::Log;
    my ($config) = $self->_loaded->@*;
    my $file     = $config ? $config->first->manager_log : $self->_flag_if_declared('manager_log');
    my $log      = MasterHA::Report::Log->new(
        file        => $self->logs_to_file ? $file                     : undef,
        level       => $config             ? $config->first->log_level : 'info',
        is_like_mha => $self->is_like_mha,
    );
    $log->hide( $config->passwords ) if $config;
    MasterHA::Error->log_bugs_to($log);
    if ( !$log->is_on_stderr ) { $log->warning("$_ Ignored.") for $self->options->problems->@* }
    return $log;
}

1;
