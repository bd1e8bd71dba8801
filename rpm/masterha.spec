# For RHEL 8 and 9 with EPEL. Build from "make dist": rpmbuild -ta MasterHA-1.1.tar.gz

%bcond_without check

%{!?perl_vendorlib: %global perl_vendorlib %{_datadir}/perl5/vendor_perl}
%{!?_unitdir: %global _unitdir %{_prefix}/lib/systemd/system}
%global completions %{_datadir}/bash-completion/completions

# rpm finds the modules that are loaded with "use". Mojolicious is optional, and the examples need nothing.
# File::BOM and Text::Levenshtein may have to come from CPAN, where rpm does not see them.
%global __requires_exclude ^perl\\((Mojo|MasterHA|MHA::|File::BOM|Text::Levenshtein)
%global __requires_exclude_from ^%{_docdir}/

Name:           masterha
Version:        1.1
Release:        1%{?dist}
Summary:        Automated master failover for MySQL and MariaDB
License:        GPL-1.0-or-later OR Artistic-1.0-Perl
Source0:        MasterHA-%{version}.tar.gz
BuildArch:      noarch

BuildRequires:  findutils
BuildRequires:  make
BuildRequires:  perl-generators
BuildRequires:  perl-interpreter >= 4:5.26
BuildRequires:  perl(Config::Tiny)
BuildRequires:  perl(Cpanel::JSON::XS)
BuildRequires:  perl(DBD::mysql)
BuildRequires:  perl(DBI)
BuildRequires:  perl(ExtUtils::MakeMaker) >= 6.76
BuildRequires:  perl(Import::Into)
BuildRequires:  perl(Log::Dispatch)
BuildRequires:  perl(Moo) >= 2.003
BuildRequires:  perl(Parallel::ForkManager)
BuildRequires:  perl(Type::Tiny) >= 1.004
# All of core Perl, which RHEL splits into many packages.
BuildRequires:  perl
%if %{with check}
BuildRequires:  openssh-clients
BuildRequires:  perl(Mojolicious)
%endif

%description
MasterHA watches the master of a replication cluster. When the master dies,
it promotes a replica, gives it every commit that can still be read, and
points the other replicas at it. It also switches masters on demand.

%package manager
Summary:        Automated master failover for MySQL and MariaDB (manager)
Requires:       masterha-node = %{version}-%{release}
Requires:       openssh-clients
# Loaded only when needed, so rpm does not find them.
Requires:       perl(Encode)
Requires:       perl(File::Path)
Requires:       perl(JSON::PP)
Requires:       perl(Log::Dispatch)
Requires:       perl(Log::Dispatch::Code)
Requires:       perl(Pod::Text)
Recommends:     logrotate
Recommends:     perl(File::BOM)
Recommends:     perl(Mojolicious)
Recommends:     perl(Text::Levenshtein)
Provides:       mha4mysql-manager = %{version}-%{release}
Obsoletes:      mha4mysql-manager < 1

%description manager
MasterHA watches the master of a replication cluster, and replaces it with a
replica when it dies. This package has the manager and the operator's
commands. It takes the place of mha4mysql-manager, and reads the same
configuration files.

%package node
Summary:        Automated master failover for MySQL and MariaDB (host tools)
Requires:       (perl(DBD::mysql) or perl(DBD::MariaDB))
# Loaded only when needed, so rpm does not find them.
Requires:       perl(DBI)
Requires:       perl(File::Path)
Requires:       perl(File::Temp)
Requires:       perl(POSIX)
Requires:       perl(Pod::Usage)
Requires:       perl(Text::ParseWords)
Provides:       mha4mysql-node = %{version}-%{release}
Obsoletes:      mha4mysql-node < 1
# MHA's manager needs modules that only MHA's node package has.
Conflicts:      mha4mysql-manager < 1

%description node
MasterHA watches the master of a replication cluster, and replaces it with a
replica when it dies. This package has the commands for database hosts:
purge_relay_logs with its timer, and tools that save and apply binary logs.
It takes the place of mha4mysql-node.

%prep
%setup -q -n MasterHA-%{version}

%build
perl Makefile.PL INSTALLDIRS=vendor INSTALLVENDORLIB=%{perl_vendorlib} MAN1EXT=1 NO_PACKLIST=1 NO_PERLLOCAL=1
%make_build

%install
%make_install
%{_fixperms} %{buildroot}
samples/completion/generate %{buildroot}%{completions}
install -D -m 644 -t %{buildroot}%{_unitdir} samples/systemd/*
install -D -m 644 -t %{buildroot}%{_sysconfdir}/logrotate.d samples/logrotate/masterha-manager
install -D -t %{buildroot}%{_prefix}/lib/ocf/resource.d/masterha samples/pacemaker/manager
install -D -t %{buildroot}%{_datadir}/masterha/pacemaker samples/pacemaker/masterha_alert

# The demo and the generator need the source tree. The rest of these are installed.
cp -a samples examples
(cd examples && rm -r completion demo logrotate systemd pacemaker/manager pacemaker/masterha_alert)
sed -i '1s|^#!/usr/bin/env perl|#!/usr/bin/perl|' examples/scripts/*

list_commands() {
    for command in $(ls "$1"); do
        printf '%%s\n' %{_bindir}/$command "%{_mandir}/man1/$command.1*" %{completions}/$command
    done
}
list_commands bin >manager.files
list_commands node/bin >node.files

%check
%if %{with check}
make test
%endif

# Nothing is started, and an upgrade restarts nothing. A stop waits for a failover that is under way.
%preun manager
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl stop 'masterha-manager@*.service' masterha-manager.service || :
    systemctl --no-reload disable masterha-manager@.service masterha-manager.service || :
fi

%preun node
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
    systemctl --no-reload disable --now masterha-purge-relay-logs.timer || :
fi

%files manager -f manager.files
%license LICENSE
%doc README.md Changes docs examples
%config(noreplace) %{_sysconfdir}/logrotate.d/masterha-manager
%{_unitdir}/masterha-manager*
%dir %{_prefix}/lib/ocf
%dir %{_prefix}/lib/ocf/resource.d
%{_prefix}/lib/ocf/resource.d/masterha
%{_datadir}/masterha
%{perl_vendorlib}/MHA
%{perl_vendorlib}/MasterHA.pm
%{perl_vendorlib}/MasterHA/*
%exclude %{perl_vendorlib}/MasterHA/Node
%exclude %{perl_vendorlib}/MasterHA/Node.pm

%files node -f node.files
%license LICENSE
%{_unitdir}/masterha-purge-relay-logs.*
%dir %{_datadir}/bash-completion
%dir %{completions}
%dir %{perl_vendorlib}/MasterHA
%{perl_vendorlib}/MasterHA/Node
%{perl_vendorlib}/MasterHA/Node.pm

%changelog
* Thu Dec 31 2026 MasterHA developers <masterha@example.org> - 1.1-1
- See the file Changes, which has the steps to take before an upgrade.

* Fri Dec 25 2026 MasterHA developers <masterha@example.org> - 1.0-1
- First release. See the file Changes.
